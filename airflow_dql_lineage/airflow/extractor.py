"""The extractor, for those who list theirs in `[openlineage] extractors`."""

from airflow.providers.openlineage.extractors.base import DefaultExtractor

import airflow_dql_lineage


class DbtExtractor(DefaultExtractor):
    """Asks the operator, just as the provider does when no extractor is named.

    The provider matches on bare class names, so this also leaves another package's `DbtRunOperator` as it was.
    """

    @classmethod
    def get_operator_classnames(cls) -> list[str]:
        return [name for name in airflow_dql_lineage.__all__ if name.endswith("Operator")]
