"""What the pages and the terminal both read, so that they cannot disagree."""

from enum import StrEnum


class Order(StrEnum):
    """Ways to sort sessions. Here, so that --help can list them without loading SQLAlchemy."""

    COST = "cost"
    RECENT = "recent"
    FILL = "fill"
    HEADROOM = "headroom"
    GROWTH = "growth"
    WASTE = "waste"
