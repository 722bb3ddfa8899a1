"""A dbt-postgres profile from a connection, as `PostgresHook` reads it."""

import re

from airflow_dql_lineage.warehouses.profile_rule import (
    TOKEN_EXPIRES,
    UNUSED_HOST,
    Connection,
    Profile,
    ProfileRule,
    UnusableConnectionError,
)

# libpq's settings for finding, trusting and signing in to a server that dbt has no field for.
LIBPQ_VARIABLES = {
    name: f"PG{name.replace('_', '').upper()}"
    for name in (
        *("hostaddr", "target_session_attrs", "passfile", "require_auth", "channel_binding", "requirepeer"),
        *("gssencmode", "gsslib", "gssdelegation", "krbsrvname"),
        *("sslcertmode", "sslcrl", "sslcrldir", "sslnegotiation", "sslsni"),
        *("ssl_min_protocol_version", "ssl_max_protocol_version"),
    )
}


def add_server(profile: Profile, connection: Connection) -> None:
    """Add the address and the user. The hooks of Postgres and Redshift let extras replace the connection's fields."""
    extra = connection.extra
    password = extra.get("password", connection.password)
    profile.add(
        host=extra.get("host", connection.host),
        port=connection.typed("port") or connection.port,
        dbname=extra.get("dbname") or extra.get("database") or connection.schema,
        user=extra.get("user", connection.login),
        password=None if password is None else str(password),
    )


def name_as_redshift(profile: Profile, connection: Connection) -> None:
    """Name the warehouse as `PostgresHook` does with `redshift`: by its cluster and its AWS connection's region.

    Call this before the server is added. Without a region there, or with a host in `profile_args`, the host tells.
    """
    if connection.conn_type != "postgres" or not connection.switch("redshift"):
        return
    profile.named_as["type"] = "redshift"
    if not profile.has("port"):
        profile.named_as["port"] = connection.port or 5439
    aws = connection.find_other(connection.extra.get("aws_conn_id", "aws_default"))
    cluster = connection.extra.get("cluster-identifier") or (connection.host or "").partition(".")[0]
    if cluster and aws and (region := aws.extra.get("region_name")) and not profile.has("host"):
        profile.named_as.update(host=f"{cluster}.{region}", cluster_id=cluster, region=region)


def _fill(profile: Profile, connection: Connection) -> None:
    _refuse_what_dbt_lacks(profile, connection)
    name_as_redshift(profile, connection)
    add_server(profile, connection)
    profile.add(port=5432, password="", role=_role(connection))
    profile.add(**connection.extras("sslmode", "sslcert", "sslkey", "sslrootcert"))
    profile.add(**{name: connection.typed(name) for name in ("connect_timeout", "keepalives_idle")})
    for name in LIBPQ_VARIABLES.keys() & connection.extra.keys():
        profile.env[LIBPQ_VARIABLES[name]] = str(connection.extra[name])


def _refuse_what_dbt_lacks(profile: Profile, connection: Connection) -> None:
    if connection.switch("iam") and not profile.has("password"):
        if connection.switch("redshift") or connection.switch("redshift-serverless"):
            raise UnusableConnectionError(
                'signs in to Redshift with iam, which only dbt-redshift can. Use profile_args={"type": "redshift"}.'
            )
        cloud = "Azure (azure_conn_id)" if "azure_conn_id" in connection.extra else "AWS"
        raise UnusableConnectionError(f"signs in with iam, by a token from {cloud}. {TOKEN_EXPIRES} Use a password.")
    if "service" in connection.extra:
        raise UnusableConnectionError("names a service, whose settings dbt would replace. Put them in the connection.")
    if "sslpassword" in connection.extra and not profile.has("sslkey"):
        raise UnusableConnectionError("has an sslpassword, and dbt has no field for it. Use a key without one.")


def _role(connection: Connection) -> str | None:
    """The role that `options` switches to. It is quoted, since dbt writes it into a statement as it is."""
    roles = re.findall(r"(?:^|\s)(?:-c\s*|--)role=((?:\\.|\S)+)", str(connection.extra.get("options", "")), re.I)
    return '"{}"'.format(re.sub(r"\\(.)", r"\1", roles[-1]).replace('"', '""')) if roles else None


RULE = ProfileRule(
    ("postgres",),
    _fill,
    {"host": UNUSED_HOST, "user": "unknown", "dbname": "unknown", "schema": "unknown"},
    {"port": 5432, "password": ""},
)
