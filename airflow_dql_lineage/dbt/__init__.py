"""Running dbt: configs, environments, the child process and the driver inside it."""
