"""Copies the OpenAPI document from standard input, with a last kind of launcher that any other one fits.

The server takes no such launcher, so only the Python SDK's copy has it.
"""

import json
import sys

document = json.load(sys.stdin)
schemas = document["components"]["schemas"]
schemas["UnknownLauncher"] = {
    "type": "object",
    "description": "A kind that a newer server has. Its other fields are in `additional_properties`.",
    "required": ["kind"],
    "properties": {"kind": {"type": "string"}},
}
schemas["LauncherSpec"]["oneOf"].append({"$ref": "#/components/schemas/UnknownLauncher"})
json.dump(document, sys.stdout)
