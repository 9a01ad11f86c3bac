"""Reads YAML in which every value stays text, as a flag's is: the key 0123 is not a number."""

import logging
from collections import Counter
from typing import Any

import yaml

from sayline.settings.options import UsageError

logger = logging.getLogger(__name__)


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        for key, count in Counter(key.value for key, _ in node.value).items():
            if count > 1:
                logger.warning("The option %r is given %d times; the last counts", key, count)
        return mapping


def load_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # Its own message would quote the line, which may hold a key.
        where = f", at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{origin} is not valid YAML{where}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{origin} is not valid YAML: {str(error).splitlines()[0]}.") from None
