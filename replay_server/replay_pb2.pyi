from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Field(_message.Message):
    __slots__ = ("name", "dtype", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class Layout(_message.Message):
    __slots__ = ("fields", "window")
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    fields: _containers.RepeatedCompositeFieldContainer[Field]
    window: int
    def __init__(self, fields: _Optional[_Iterable[_Union[Field, _Mapping]]] = ..., window: _Optional[int] = ...) -> None: ...

class AddRequest(_message.Message):
    __slots__ = ("writer", "sequence", "layout", "chunks", "counts", "priorities")
    WRITER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    writer: bytes
    sequence: int
    layout: Layout
    chunks: _containers.RepeatedScalarFieldContainer[bytes]
    counts: bytes
    priorities: bytes
    def __init__(self, writer: _Optional[bytes] = ..., sequence: _Optional[int] = ..., layout: _Optional[_Union[Layout, _Mapping]] = ..., chunks: _Optional[_Iterable[bytes]] = ..., counts: _Optional[bytes] = ..., priorities: _Optional[bytes] = ...) -> None: ...

class AddReply(_message.Message):
    __slots__ = ("first_id",)
    FIRST_ID_FIELD_NUMBER: _ClassVar[int]
    first_id: int
    def __init__(self, first_id: _Optional[int] = ...) -> None: ...

class InsertNote(_message.Message):
    __slots__ = ("writer", "sequence", "counts", "sizes", "priorities")
    WRITER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    writer: bytes
    sequence: int
    counts: bytes
    sizes: bytes
    priorities: bytes
    def __init__(self, writer: _Optional[bytes] = ..., sequence: _Optional[int] = ..., counts: _Optional[bytes] = ..., sizes: _Optional[bytes] = ..., priorities: _Optional[bytes] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ("count",)
    COUNT_FIELD_NUMBER: _ClassVar[int]
    count: int
    def __init__(self, count: _Optional[int] = ...) -> None: ...

class SampleReply(_message.Message):
    __slots__ = ("layout", "chunks", "offsets", "ids", "probabilities")
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    layout: Layout
    chunks: _containers.RepeatedScalarFieldContainer[bytes]
    offsets: bytes
    ids: bytes
    probabilities: bytes
    def __init__(self, layout: _Optional[_Union[Layout, _Mapping]] = ..., chunks: _Optional[_Iterable[bytes]] = ..., offsets: _Optional[bytes] = ..., ids: _Optional[bytes] = ..., probabilities: _Optional[bytes] = ...) -> None: ...

class UpdateRequest(_message.Message):
    __slots__ = ("ids", "priorities")
    IDS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    ids: bytes
    priorities: bytes
    def __init__(self, ids: _Optional[bytes] = ..., priorities: _Optional[bytes] = ...) -> None: ...

class UpdateReply(_message.Message):
    __slots__ = ("dropped",)
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    dropped: int
    def __init__(self, dropped: _Optional[int] = ...) -> None: ...

class StatsRequest(_message.Message):
    __slots__ = ("check_store",)
    CHECK_STORE_FIELD_NUMBER: _ClassVar[int]
    check_store: bool
    def __init__(self, check_store: _Optional[bool] = ...) -> None: ...

class StatsReply(_message.Message):
    __slots__ = ("first_id", "next_id", "mass", "counts")
    class CountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    FIRST_ID_FIELD_NUMBER: _ClassVar[int]
    NEXT_ID_FIELD_NUMBER: _ClassVar[int]
    MASS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    first_id: int
    next_id: int
    mass: float
    counts: _containers.ScalarMap[str, int]
    def __init__(self, first_id: _Optional[int] = ..., next_id: _Optional[int] = ..., mass: _Optional[float] = ..., counts: _Optional[_Mapping[str, int]] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("from_id", "to_id")
    FROM_ID_FIELD_NUMBER: _ClassVar[int]
    TO_ID_FIELD_NUMBER: _ClassVar[int]
    from_id: int
    to_id: int
    def __init__(self, from_id: _Optional[int] = ..., to_id: _Optional[int] = ...) -> None: ...

class ChunkPage(_message.Message):
    __slots__ = ("layout", "chunks", "counts", "first_ids", "next_id")
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    FIRST_IDS_FIELD_NUMBER: _ClassVar[int]
    NEXT_ID_FIELD_NUMBER: _ClassVar[int]
    layout: Layout
    chunks: _containers.RepeatedScalarFieldContainer[bytes]
    counts: bytes
    first_ids: bytes
    next_id: int
    def __init__(self, layout: _Optional[_Union[Layout, _Mapping]] = ..., chunks: _Optional[_Iterable[bytes]] = ..., counts: _Optional[bytes] = ..., first_ids: _Optional[bytes] = ..., next_id: _Optional[int] = ...) -> None: ...

class PriorityPage(_message.Message):
    __slots__ = ("first_id", "priorities")
    FIRST_ID_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    first_id: int
    priorities: bytes
    def __init__(self, first_id: _Optional[int] = ..., priorities: _Optional[bytes] = ...) -> None: ...
