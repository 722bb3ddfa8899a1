"""A connection for each way of signing in that makes a profile, and for each shape of address that makes a name.

Every secret has `hunter` in it, or is a private key. Files are in the folder that `write_files` fills.
"""

import base64
import hashlib
import json
from typing import NamedTuple

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa


class Case(NamedTuple):
    connection: dict
    # A part of what the client must get. All of it must also equal what it gets from the hook.
    expected: dict
    profile_args: dict
    # The connection `aws_default`.
    aws: dict
    env: dict
    # False where the hook cannot sign in with the connection, and Cosmos or our docs say what it means.
    has_hook: bool


def cases_of(conn_type, shared_extra=None, **shared):
    def case(expected, extra=None, *, profile_args=None, aws=None, env=None, has_hook=True, **fields):
        connection = {"conn_type": conn_type, **shared, **fields, "extra": (shared_extra or {}) | (extra or {})}
        return Case(connection, expected, profile_args or {}, aws or {}, env or {}, has_hook)

    return case


def _private_bytes(encoding, passphrase=None):
    encryption = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    return _KEY.private_bytes(encoding, serialization.PrivateFormat.PKCS8, encryption)


_KEY = rsa.generate_private_key(65537, 2048)
PEM = _private_bytes(serialization.Encoding.PEM).decode()
LOCKED_PEM = _private_bytes(serialization.Encoding.PEM, b"hunter2").decode()
WITH_KEY = {"key": hashlib.sha256(_private_bytes(serialization.Encoding.DER)).hexdigest(), "password": None}
ACCOUNT, OTHER_ACCOUNT = "me@acme.iam.gserviceaccount.com", "dbt@shop.iam.gserviceaccount.com"
GOOGLE_KEY = {"type": "service_account", "project_id": "acme", "client_email": ACCOUNT, "private_key": PEM}
GOOGLE_KEY["token_uri"] = "https://token.invalid"


def write_files(folder):
    (folder / "key.p8").write_text(LOCKED_PEM)
    (folder / "key.json").write_text(json.dumps(GOOGLE_KEY))
    (folder / "token").write_text("hunter-in-file")
    (folder / "aws").write_text("[etl]\naws_access_key_id = ETL\naws_secret_access_key = hunter-etl\n")


USER = {"login": "me", "password": "hunter2"}
AS_USER = {"user": "me", "password": "hunter2"}

postgres = cases_of("postgres", host="db.invalid", port=5432, schema="shop", **USER)
POSTGRES = {
    "password": postgres(AS_USER),
    "another port": postgres({"port": 6543}, port=6543),
    "host in capitals": postgres({"host": "DB.invalid"}, host="DB.invalid"),
    "client certificate": postgres(
        {"sslkey": "me.key", "password": None},
        {"sslmode": "verify-full", "sslcert": "me.crt", "sslkey": "me.key", "sslrootcert": "ca.crt"},
        password=None,
    ),
    "password file": postgres(
        {"passfile": "pgpass", "channel_binding": "require"},
        {"passfile": "pgpass", "channel_binding": "require"},
        password=None,
    ),
    "extras replace the user": postgres({"user": "you", "password": "hunter3"}, {"user": "you", "password": "hunter3"}),
}

CLUSTER = "main.abc123.eu-west-1.redshift.amazonaws.com"
WORKGROUP = "group.123456789012.eu-west-1.redshift-serverless.amazonaws.com"
WORKER = {"AWS_ACCESS_KEY_ID": "WORKER", "AWS_SECRET_ACCESS_KEY": "hunter-worker", "AWS_DEFAULT_REGION": "eu-west-1"}
AWS = {"login": "AIRFLOW", "password": "hunter-aws", "extra": {"region_name": "eu-west-1"}}
IAM = {"iam": True, "cluster_identifier": "main", "db_user": "etl"}
FOR_CLUSTER = "GetClusterCredentials for main in eu-west-1 by"
# Without a region here, the provider names a cluster `main.None`.
IN_REGION = {"extra": AWS["extra"]}
redshift = cases_of("redshift", host=CLUSTER, schema="shop", **USER)
REDSHIFT = {
    "password": redshift(AS_USER | {"port": 5439, "ssl": True}),
    "without ssl": redshift({"ssl": False}, {"ssl": False}, host="db.invalid", port=5440),
    "serverless": redshift(AS_USER, host=WORKGROUP),
    "china": redshift(AS_USER, host="main.abc123.cn-north-1.redshift.amazonaws.com.cn"),
    "serverless in china": redshift(AS_USER, host="group.123456789012.cn-north-1.redshift-serverless.amazonaws.com.cn"),
    "iam as the worker": redshift(
        {"user": "IAM:etl", "password": f"{FOR_CLUSTER} WORKER:hunter-worker"}, IAM, aws=IN_REGION, env=WORKER
    ),
    "iam with keys": redshift(
        {"password": f"{FOR_CLUSTER} OWN:hunter-own"},
        IAM | {"access_key_id": "OWN", "secret_access_key": "hunter-own"},
        aws=AWS,
    ),
    "iam with a named profile": redshift(
        {"password": f"{FOR_CLUSTER} ETL:hunter-etl"},
        IAM | {"profile": "etl"},
        aws=AWS,
        env={"AWS_SHARED_CREDENTIALS_FILE": "aws"},
    ),
    "iam in a URI, through aws_default": redshift(
        {"user": "IAM:me", "password": f"{FOR_CLUSTER} AIRFLOW:hunter-aws"}, {"iam": "true"}, aws=AWS
    ),
    "iam with group federation": redshift(
        {"password": "GetClusterCredentialsWithIAM for main in eu-west-1 by WORKER:hunter-worker"},
        IAM | {"group_federation": True},
        aws=IN_REGION,
        env=WORKER,
    ),
    "iam to a workgroup": redshift(
        {"user": "IAM:WORKER", "password": "GetCredentials for group in eu-west-1 by WORKER:hunter-worker"},
        {"iam": True, "is_serverless": True, "serverless_work_group": "group"},
        host=WORKGROUP,
        login=None,
        env=WORKER,
    ),
}
# The hook's client is another than the adapter's here, so only the user and password compare.
through_postgres = cases_of("postgres", {"iam": True}, schema="shop", login="me")
BY_PASSWORD = {"iam": False, "redshift": True}
REDSHIFT_THROUGH_POSTGRES = {
    "iam": through_postgres(
        {"user": "IAM:me", "password": f"{FOR_CLUSTER} AIRFLOW:hunter-aws"},
        {"redshift": True},
        host=CLUSTER,
        aws=AWS,
        profile_args={"type": "redshift"},
    ),
    "password": through_postgres(AS_USER, BY_PASSWORD, password="hunter2", host=CLUSTER, port=5439, aws=IN_REGION),
    "password, through a tunnel": through_postgres(
        AS_USER,
        BY_PASSWORD | {"cluster-identifier": "main"},
        password="hunter2",
        host="tunnel.invalid",
        port=15439,
        aws=IN_REGION,
    ),
}

snowflake = cases_of("snowflake", {"account": "acme-eu", "database": "SHOP", "warehouse": "WH", "role": "ETL"}, **USER)
SNOWFLAKE = {
    "password": snowflake(AS_USER | {"host": "acme-eu.snowflakecomputing.com", "role": "ETL"}),
    "locator": snowflake({"host": "xy1.snowflakecomputing.com"}, {"account": "xy1"}),
    "account in capitals": snowflake({}, {"account": "ACME-EU"}),
    "region": snowflake({"host": "xy1.eu-west-1.snowflakecomputing.com"}, {"account": "xy1", "region": "eu-west-1"}),
    "region and cloud": snowflake({}, {"account": "xy1", "region": "europe-west4.gcp"}),
    "region in the account": snowflake({}, {"account": "xy1.us-east-2.aws"}),
    "region against the account's": snowflake(
        {"host": "xy1.eu-west-1.snowflakecomputing.com"}, {"account": "xy1.us-east-1", "region": "eu-west-1"}
    ),
    "first region": snowflake({"host": "xy1.snowflakecomputing.com"}, {"account": "xy1", "region": "us-west-2"}),
    "first region, with OAuth": snowflake({}, {"account": "xy1", "region": "us-west-2", "refresh_token": "hunter3"}),
    "host": snowflake({"port": 8443}, {"host": "acme-eu.privatelink.snowflakecomputing.com", "port": 8443}),
    "old form's extras": snowflake(
        {"role": "ETL", "insecure_mode": True},
        {"extra__snowflake__role": "OLD", "extra__snowflake__insecure_mode": "yes"},
    ),
    "key as text": snowflake(WITH_KEY, {"private_key_content": f"\n{PEM}"}, password=None),
    "locked key in base64": snowflake(
        WITH_KEY, {"private_key_content": base64.b64encode(LOCKED_PEM.encode()).decode()}, password="hunter2\n"
    ),
    "key file": snowflake(WITH_KEY, {"private_key_file": "key.p8", "authenticator": "snowflake_jwt"}),
    "refresh token": snowflake(
        {
            "authenticator": "oauth",
            "user": None,
            "password": None,
            "token": "me:hunter2 hunter-refresh at https://acme-eu.snowflakecomputing.com/oauth/token-request",
        },
        {"refresh_token": "hunter-refresh"},
    ),
    "programmatic access token": snowflake({"token": "hunter2"}, {"authenticator": "programmatic_access_token"}),
    "workload identity": snowflake(
        {"authenticator": "workload_identity", "workload_identity_provider": "AWS"},
        {"authenticator": "WORKLOAD_IDENTITY", "workload_identity_provider": "AWS"},
        login=None,
        password=None,
    ),
    "workload identity by OIDC": snowflake(
        {"token": "hunter-in-file"},
        {"authenticator": "WORKLOAD_IDENTITY", "workload_identity_provider": "OIDC", "token_file_path": "token"},
        password=None,
    ),
    "okta": snowflake(AS_USER | {"authenticator": "https://okta.invalid"}, {"authenticator": "https://okta.invalid"}),
    "proxy": snowflake({"proxy": "http://proxy.invalid:3128"}, {"proxy_host": "proxy.invalid", "proxy_port": "3128"}),
    "proxy with a password": snowflake(
        {"proxy": "http://you:12/hunter3@proxy.invalid:3128"},
        {
            "proxy_host": "https://proxy.invalid",
            "proxy_port": 3128,
            "proxy_user": "you",
            "proxy_password": "12/hunter3",
        },
    ),
}
# Only the names compare here: dbt turns an underscore into the hyphen that Snowflake also answers to.
ONLY_NAMES = {
    f"snowflake: {account}": snowflake({}, {"account": account})
    for account in (
        *("myorg-prod_eu", "myorg_prod", "myorg-aws-prod", "myorg-prod.privatelink", "myorg-prod.eu-west-1"),
        *("xy1.eu-west-1.privatelink", "xy1.us-east-2.aws.privatelink", "xy1.eastus2.azure"),
    )
}

google = cases_of("google_cloud_platform")
AS_ACCOUNT = {"account": ACCOUNT, "project": "acme"}
DEFAULT_CREDENTIALS = {"GOOGLE_APPLICATION_CREDENTIALS": "key.json"}
BIGQUERY = {
    "key": google(AS_ACCOUNT, {"keyfile_dict": json.dumps(GOOGLE_KEY)}),
    "key as an object, for another project": google(
        {"project": "shop", "location": "EU", "quota_project": "billing"},
        {"keyfile_dict": GOOGLE_KEY, "project": "shop", "location": "EU", "quota_project_id": "billing"},
    ),
    "key file": google(AS_ACCOUNT, {"key_path": "key.json", "is_anonymous": False}),
    "default credentials": google(AS_ACCOUNT, {"project": "acme"}, env=DEFAULT_CREDENTIALS),
    "credential configuration": google(AS_ACCOUNT, {"project": "acme", "credential_config_file": "key.json"}),
    "impersonation": google(
        {"account": OTHER_ACCOUNT, "impersonated_by": ACCOUNT, "project": "shop"},
        {"impersonation_chain": OTHER_ACCOUNT},
        env=DEFAULT_CREDENTIALS,
    ),
    "impersonation from a list": google(
        {"account": OTHER_ACCOUNT, "project": "acme"},
        {"key_path": "key.json", "project": "acme", "impersonation_chain": [OTHER_ACCOUNT]},
    ),
}

databricks = cases_of("databricks", {"http_path": "/sql/1.0/warehouses/1", "catalog": "shop"}, host="db.invalid")
AS_PRINCIPAL = {"token": "me:dose-hunter at https://db.invalid/oidc/v1/token"}
PRINCIPAL = {"login": "me", "password": "dose-hunter"}
AT_HOST = {"host": "db.invalid"}
DATABRICKS = {
    "token": databricks({"token": "hunter2"}, password="hunter2"),
    "token in the extras, and a login": databricks({"token": "hunter3"}, {"token": "hunter3"}, login="me"),
    "token in the extras, and a password": databricks({"token": "hunter3"}, {"token": "hunter3"}, password="hunter2"),
    "token before a service principal": databricks(
        {"token": "hunter3"}, {"token": "hunter3", "service_principal_oauth": True}, **PRINCIPAL
    ),
    "password before a tenant": databricks({"token": "hunter2"}, {"azure_tenant_id": "tenant"}, password="hunter2"),
    "host in the extras": databricks({"host": "other.invalid"}, {"host": "https://other.invalid/"}, password="hunter2"),
    "host with a port": databricks(AT_HOST, host="https://db.invalid:443", password="hunter2"),
    "host with a workspace": databricks(AT_HOST, host="https://db.invalid/?o=123", password="hunter2"),
    "service principal": databricks(AS_PRINCIPAL, {"service_principal_oauth": True}, **PRINCIPAL),
    "azure service principal": databricks(
        {"token": "me:hunter2 at Azure's tenant"},
        {"azure_tenant_id": "tenant", "service_principal_oauth": True},
        **USER,
    ),
    "kubernetes": databricks(
        {"token": "mehunter-in-file at https://db.invalid/oidc/v1/token"},
        {"k8s_projected_volume_token_path": "token", "client_id": "me"},
        login="federated_k8s",
    ),
    "the login token": databricks({"token": "hunter2"}, login="token", password="hunter2", has_hook=False),
    "a bare login": databricks(AS_PRINCIPAL, **PRINCIPAL, has_hook=False),
    "cosmos's extras": databricks(AS_PRINCIPAL, {"client_id": "me", "client_secret": "dose-hunter"}, has_hook=False),
}

trino = cases_of("trino", {"protocol": "https", "catalog": "shop"}, host="db.invalid", port=8443, login="me")
CERTIFICATE = {"certs__client_cert_path": "me.crt", "certs__client_key_path": "me.key"}
TRINO = {
    "no sign-in": cases_of("trino")(
        {"url": "http://db.invalid:8080", "catalog": "hive"}, host="db.invalid", login="me"
    ),
    "settings": trino(
        {"auth": None, "verify": False, "client_tags": ["etl"], "properties": {"query_max_run_time": "1h"}},
        {
            "verify": "false",
            "client_tags": ["etl"],
            "roles": "admin",
            "session_properties": {"query_max_run_time": "1h"},
        },
    ),
    "password": trino({"auth": "BasicAuthentication", "password": "hunter2", "verify": True}, password="hunter2"),
    "default port of https": trino({"url": "https://db.invalid:443"}, port=None),
    "url for a host": trino({"url": "https://db.invalid:9443"}, {"protocol": "http"}, host="https://db.invalid:9443"),
    "as the DAG's owner": trino(
        {"user": "owner", "username": "me", "verify": "ca.crt"},
        {"impersonate_as_owner": True, "verify": "ca.crt"},
        password="hunter2",
        env={"AIRFLOW_CTX_DAG_OWNER": "owner"},
    ),
    "jwt": trino({"token": "hunter2"}, {"auth": "jwt", "jwt__token": "hunter2"}),
    "jwt in a file": trino({"token": "hunter-in-file"}, {"auth": "jwt", "jwt__file": "token"}, login=None),
    "certificate": trino({"cert": "me.crt", "key": "me.key"}, {"auth": "certs", **CERTIFICATE}),
    "kerberos": trino(
        {"auth": "KerberosAuthentication", "principal": "me@SHOP", "delegate": True, "verify": "ca.crt"},
        {"auth": "kerberos", "kerberos__principal": "me@SHOP", "kerberos__service_name": "HTTP"}
        | {"kerberos__config": "krb5.conf", "kerberos__delegate": "true", "kerberos__ca_bundle": "ca.crt"},
        profile_args={"keytab": "me.keytab"},
    ),
    "cosmos's jwt": trino({"token": "hunter2"}, {"jwt__token": "hunter2"}, has_hook=False),
    "cosmos's certificate": trino({"cert": "me.crt"}, CERTIFICATE, has_hook=False),
}

hive = cases_of("hiveserver2", host="db.invalid")
SPARK = {
    "no sign-in": hive({"auth": "NONE", "user": "airflow", "port": 10000}),
    "no sasl": hive({"auth": "NOSASL"}, {"auth_mechanism": "NOSASL"}, login="me", port=10001),
    "ldap": hive(AS_USER | {"auth": "LDAP"}, {"auth_mechanism": "LDAP"}, **USER),
    "custom": hive(AS_USER | {"auth": "CUSTOM"}, {"auth_mechanism": "CUSTOM"}, **USER),
    "kerberos": hive(
        {"auth": "KERBEROS", "service": "spark"},
        {"kerberos_service_name": "spark"},
        env={"AIRFLOW__CORE__SECURITY": "kerberos"},
    ),
    "cosmos's spark connection": cases_of("spark")({"port": 10000}, host="localhost", port=10000, has_hook=False),
}

GROUPS = {
    "postgres": POSTGRES,
    "redshift": REDSHIFT,
    "redshift through postgres": REDSHIFT_THROUGH_POSTGRES,
    "snowflake": SNOWFLAKE,
    "bigquery": BIGQUERY,
    "databricks": DATABRICKS,
    "trino": TRINO,
    "spark": SPARK,
}
CASES = {f"{warehouse}: {name}": case for warehouse, group in GROUPS.items() for name, case in group.items()}
