from tests.steps.conftest import own_environment, receiver

__all__ = ["own_environment", "receiver"]
