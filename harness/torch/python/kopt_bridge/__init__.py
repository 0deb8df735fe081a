"""What kopt needs of PyTorch. kopt unpacks this package and has the user's interpreter run it."""


class Refusal(Exception):
    """The user's file cannot be used. The message gives the cause, and a `help:` line the fix."""
