"""The error that commands show as a message instead of a traceback."""


class UserError(Exception):
    """Something the user can put right. The message says what, where and how."""
