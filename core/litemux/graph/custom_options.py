"""A custom op's options: a flexbuffer map, or one of MediaPipe's C structs."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from flatbuffers import flexbuffers

_POOL = ("padding", "stride_w", "stride_h", "filter_width", "filter_height", "fused_activation_function")
# Fields, and the struct's size in bytes.
_STRUCTS = {
    "Convolution2DTransposeBias": (_POOL[:3], 12),
    "MaxPoolingWithArgmax2D": (_POOL, 40),
    "MaxUnpooling2D": (_POOL, 40),
}
_ENUMS = {
    "padding": ("UNKNOWN", "SAME", "VALID"),
    "fused_activation_function": ("NONE", "RELU", "RELU_N1_TO_1", "RELU6"),
}
_MAX_DECODED_BYTES = 1 << 16  # larger options are compiled programs, such as the Edge TPU's


def decode(name: str, raw: bytes) -> dict[str, Any]:
    """Options in no known format come back whole, under the key "bytes"."""
    if not raw:
        return {}
    try:
        if name in _STRUCTS:
            keys = _STRUCTS[name][0]
            values = zip(keys, struct.unpack_from(f"<{len(keys)}I", raw), strict=True)
            return {key: _ENUMS[key][value] if key in _ENUMS else value for key, value in values}
        if len(raw) <= _MAX_DECODED_BYTES and (root := flexbuffers.GetRoot(raw)).IsMap:
            return dict(_value(root, iter(range(len(raw)))))
    except Exception:  # the bytes are the op's own affair, and the decoder has no error type of its own
        pass
    return {"bytes": raw}


def _value(ref: Any, budget: Iterator[int]) -> Any:
    """`ref.Value`, but bounded: references may be shared, so a few bytes can spell a vast tree."""
    next(budget)
    if ref.IsMap:
        pairs = zip(ref.AsMap.Keys, ref.AsMap.Values, strict=True)
        return {key.AsKey: _value(item, budget) for key, item in pairs}
    if ref.IsVector or ref.IsTypedVector:
        return [_value(item, budget) for item in (ref.AsVector if ref.IsVector else ref.AsTypedVector)]
    return ref.Value


def encode(name: str, options: Mapping[str, Any]) -> bytes:
    if "bytes" in options:
        return bytes(options["bytes"])
    if name in _STRUCTS:
        keys, size = _STRUCTS[name]
        given = {"fused_activation_function": "NONE", **options}
        values = [_ENUMS[key].index(given[key]) if key in _ENUMS else given[key] for key in keys]
        return struct.pack(f"<{len(keys)}I", *values).ljust(size, b"\0")
    if not options:
        return b""
    builder = flexbuffers.Builder()
    with builder.Map():
        for key, value in options.items():
            builder.Key(key)
            # Kernels written in C++ read lists as typed vectors.
            (builder.TypedVectorFromElements if isinstance(value, list | tuple) else builder.Add)(value)
    return bytes(builder.Finish())
