select
    orders.order_date,
    orders.customer_id,
    items.*
from {{ ref('stg_orders') }} as orders
join {{ ref('priced_items') }} as items on items.order_id = orders.order_id
