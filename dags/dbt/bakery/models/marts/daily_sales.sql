select
    order_date,
    count(distinct order_id) as orders,
    sum(revenue) as revenue,
    sum(revenue - cost) as margin
from {{ ref('order_lines') }}
group by order_date
