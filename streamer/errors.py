"""The exception for invalid user input."""


class UserError(Exception):
    """An error whose message gives a cause and a remedy. The CLI prints it without a traceback and exits with 2."""
