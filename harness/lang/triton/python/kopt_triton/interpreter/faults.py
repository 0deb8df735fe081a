"""What ends a launch early."""


class Fault(Exception):
    """`verdict` is one of kopt's."""

    def __init__(self, verdict: str, reason: str) -> None:
        super().__init__(reason)
        self.verdict = verdict


class Unsupported(Fault):
    """What the interpreter lacks, or would get wrong."""

    def __init__(self, feature: str) -> None:
        super().__init__("unsupported", f"Triton's interpreter cannot run {feature}; it needs a GPU")


class Lacking(Unsupported):
    """The same on any values, so even a trace on zeros shows it."""


class Stuck(Unsupported):
    def __init__(self) -> None:
        super().__init__("a program that waits for a later one")


def refuse_if(is_so: object, feature: str, kind: type[Unsupported] = Unsupported) -> None:
    if is_so:
        raise kind(feature)
