"""A dbt-redshift profile from a connection, as `RedshiftSQLHook` or `PostgresHook` reads it."""

from airflow_dql_lineage.warehouses.postgres.profile import add_server, name_as_redshift
from airflow_dql_lineage.warehouses.profile_rule import (
    UNUSED_HOST,
    Connection,
    Profile,
    ProfileRule,
    UnusableConnectionError,
)

# The hook hands its extras to Amazon's driver, which has more ways of signing in than dbt passes on.
LACKING = ("credentials_provider", "auth_profile", "web_identity_token", "session_token", "role_arn", "token")
LACKING_IN_AWS_CONNECTION = ("role_arn", "assume_role_method", "aws_session_token", "session_kwargs")
USE_INSTEAD = 'Use a password, access keys or a named AWS profile, or choose dbt\'s "method" in profile_args.'


def _fill(profile: Profile, connection: Connection) -> None:
    name_as_redshift(profile, connection)
    profile.add(region=connection.extra.get("region"))
    if profile.has("method", "password"):
        add_server(profile, connection)
    elif lacking := [name for name in LACKING if name in connection.extra]:
        raise UnusableConnectionError(f"signs in with {lacking[0]}, which dbt does not pass on. {USE_INSTEAD}")
    elif connection.switch("iam"):
        _add_iam(profile, connection)
    else:
        add_server(profile, connection)
    profile.add(
        port=5439,
        sslmode="disable" if connection.switch("ssl") is False else connection.extra.get("sslmode"),
        connect_timeout=connection.typed("timeout") or connection.typed("connect_timeout"),
    )


def _add_iam(profile: Profile, connection: Connection) -> None:
    """Have dbt ask AWS for a password at each sign-in, since one that the hook fetches soon expires."""
    extra = connection.extra
    is_serverless = connection.switch("is_serverless") or connection.switch("redshift-serverless")
    if connection.conn_type == "postgres" and not (is_serverless or connection.switch("redshift")):
        raise UnusableConnectionError("has iam without redshift or redshift-serverless, so it signs in to RDS.")
    profile.add(user=extra.get("db_user"))
    add_server(profile, connection)
    profile.fields.pop("password", None)
    host = profile.get("host") or ""
    first_label = host.partition(".")[0] or None
    is_serverless = is_serverless or ".redshift-serverless." in host
    if is_serverless:
        work_group = extra.get("serverless_work_group") or extra.get("workgroup-name") or first_label
        profile.add(is_serverless=True, serverless_work_group=work_group, **connection.extras("serverless_acct_id"))
    else:
        profile.add(cluster_id=extra.get("cluster_identifier") or extra.get("cluster-identifier") or first_label)
    groups = extra.get("db_groups")
    profile.add(
        autocreate=connection.switch("auto_create"), db_groups=groups.split(",") if isinstance(groups, str) else groups
    )
    _add_aws_identity(profile, connection)
    if connection.switch("group_federation"):
        if is_serverless or profile.has("access_key_id"):
            raise UnusableConnectionError("has group_federation, which dbt does only on a cluster and without keys.")
        profile.add(method="iam_role")
    elif profile.has("user"):
        profile.add(method="iam")
    elif is_serverless:
        # AWS names the user of a workgroup, but dbt insists on one.
        profile.add(method="iam", user="unused")
    else:
        raise UnusableConnectionError("signs in with iam, and has neither a login nor a db_user.")


def _add_aws_identity(profile: Profile, connection: Connection) -> None:
    """Add who asks AWS: the extras say it, or else the hook's AWS connection. If neither does, the worker asks."""
    identity = ("access_key_id", "secret_access_key", "iam_profile")
    profile.add(iam_profile=connection.extra.get("profile"), **connection.extras("access_key_id", "secret_access_key"))
    aws_conn_id = connection.extra.get("aws_conn_id", "aws_default")
    aws = connection.find_other(aws_conn_id)
    if aws is None:
        return
    profile.add(region=aws.extra.get("region_name"))
    if profile.has(*identity):
        return
    if lacking := [name for name in LACKING_IN_AWS_CONNECTION if name in aws.extra]:
        raise UnusableConnectionError(
            f"signs in with iam through '{aws_conn_id}', whose {lacking[0]} dbt cannot use. {USE_INSTEAD}"
        )
    if aws.login and aws.password:
        profile.add(access_key_id=aws.login, secret_access_key=aws.password)
    profile.add(
        access_key_id=aws.extra.get("aws_access_key_id"), secret_access_key=aws.extra.get("aws_secret_access_key")
    )
    if not profile.has(*identity):
        profile.add(iam_profile=aws.extra.get("profile_name"))


RULE = ProfileRule(
    ("redshift", "postgres"), _fill, {"host": UNUSED_HOST, "dbname": "unknown", "schema": "unknown"}, {"port": 5439}
)
