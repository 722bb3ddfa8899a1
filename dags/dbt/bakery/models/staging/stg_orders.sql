select
    id as order_id,
    customer_id,
    cast(placed_at as date) as order_date,
    status
from {{ ref('orders') }}
where status != 'cancelled'
