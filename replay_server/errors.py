"""How the replay service refuses a call."""

from grpc import StatusCode


class ReplayError(Exception):
    """A call failed and changed nothing. `status` is the gRPC status that it travels with."""

    def __init__(self, message: str, status: StatusCode = StatusCode.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        """Whether the server or its store is away or full, and the call not itself at fault."""
        away = StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED
        return self.status in (*away, StatusCode.RESOURCE_EXHAUSTED)

    @property
    def is_about_capacity(self) -> bool:
        return self.status == StatusCode.FAILED_PRECONDITION
