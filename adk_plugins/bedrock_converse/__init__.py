"""The battery `bedrock`: Amazon Bedrock's Converse and ConverseStream."""

from adk_core import PluginError

try:
    import aiobotocore  # noqa: F401
    import botocore  # noqa: F401
except ImportError as error:
    raise PluginError(
        "The battery 'bedrock' needs aiobotocore. Install adk-core with the extra 'bedrock': "
        'pip install ".[bedrock]" in its source folder.'
    ) from error

from adk_plugins.bedrock_converse.options import BedrockOptions
from adk_plugins.bedrock_converse.plugin import battery

__all__ = ["BedrockOptions", "battery"]
