"""The battery `bedrock`: Amazon Bedrock's Converse and ConverseStream.

`docs/architecture.md` describes the files that most batteries have. These are particular to this one:

- `credentials.py` also finds the region and the endpoint, and `http.py` decides where credentials may go.
- `frames.py` decodes the binary stream.
- `media.py` gives each document a unique name.
"""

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
