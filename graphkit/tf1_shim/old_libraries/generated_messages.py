"""Files that an old `protoc` generated, such as `caffe_pb2.py`, which protobuf now refuses.

Such a file builds its descriptors by hand, but also holds the whole schema in serialised form.
"""

import ast

from graphkit.tf1_shim.old_libraries.syntax import last_name

_BUILD = """
from google.protobuf import descriptor_pool as _pool
from google.protobuf.internal import builder as _builder
DESCRIPTOR = _pool.Default().AddSerializedFile(DESCRIPTOR)
_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
"""


def rebuilt_from_schema(tree: ast.Module) -> ast.Module:
    """Return `tree`, or for such a file one that builds the same classes from the schema."""
    for place, statement in enumerate(tree.body):
        match statement:
            case ast.Assign([ast.Name("DESCRIPTOR")], ast.Call(function, _, keywords)):
                schema = [each.value for each in keywords if each.arg == "serialized_pb"]
                if last_name(function) == "FileDescriptor" and schema:
                    statement.value = _as_bytes(schema[0])
                    build = ast.parse(_BUILD).body
                    for node in (node for each in build for node in ast.walk(each)):
                        ast.copy_location(node, statement)
                    tree.body[place + 1 :] = build
                    break
    return tree


def _as_bytes(schema: ast.expr) -> ast.expr:
    """Return the literal in `b"..."`, `_b("...")` or Python 2's `"..."` as one of bytes."""
    literal = schema.args[0] if isinstance(schema, ast.Call) else schema
    if isinstance(literal, ast.Constant) and isinstance(literal.value, str):
        literal.value = literal.value.encode("latin-1")
    return literal
