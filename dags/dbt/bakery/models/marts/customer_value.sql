with spend as (
    select customer_id, sum(revenue) as lifetime_revenue, max(order_date) as last_order_date
    from {{ ref('order_lines') }}
    group by customer_id
)

select
    customers.customer_id,
    customers.customer_name,
    customers.district,
    md5(customers.email) as email_hash,
    coalesce(spend.lifetime_revenue, 0) as lifetime_revenue,
    spend.last_order_date
from {{ ref('stg_customers') }} as customers
left join spend on spend.customer_id = customers.customer_id
