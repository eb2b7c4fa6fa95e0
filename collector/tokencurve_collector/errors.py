"""Failures that a user can put right."""


class UserError(Exception):
    """Its message says what is wrong and what to do. It is shown alone, and holds no secret."""


class NoDataYetError(UserError):
    """No collector has set this database up."""
