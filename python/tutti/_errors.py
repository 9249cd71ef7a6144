"""What Tutti raises."""


class TuttiError(RuntimeError):
    """`rank` is the rank at fault, in the communicator's numbering, or None if no one rank is."""

    __module__ = "tutti"

    def __init__(self, message: str, *, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class ArgumentError(TuttiError, ValueError):
    """The call was refused. It touched no array, and the communicator is still usable."""

    __module__ = "tutti"


class UsageError(TuttiError):
    """Ranks disagree about a call or a setting, or the communicator has ended."""

    __module__ = "tutti"


class RemoteError(TuttiError):
    """Another rank died, left or cannot be reached."""

    __module__ = "tutti"


class TimedOutError(TuttiError, TimeoutError):
    """A wait went past its timeout."""

    __module__ = "tutti"
