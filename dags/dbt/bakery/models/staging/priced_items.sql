{{ config(materialized='ephemeral') }}

select
    items.order_id,
    items.sku,
    items.quantity,
    items.quantity * products.price_cents / 100.0 as revenue,
    items.quantity * products.cost_cents / 100.0 as cost
from {{ ref('order_items') }} as items
join {{ ref('products') }} as products on products.sku = items.sku
