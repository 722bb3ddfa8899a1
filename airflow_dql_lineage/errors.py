"""The root of our errors. Each package derives one subclass per thing that a user can fix."""


class DqlLineageError(Exception):
    """A fault that the user can fix.

    Airflow sends an exception's message to the catalog, so a message never quotes SQL, data or credentials.
    """
