"""The tools that the requests of calls.yaml choose from. A class's docstring is the tool's description."""

import datetime
from enum import StrEnum
from typing import Literal, Optional

from pydantic import BaseModel, Field


class SearchProducts(BaseModel):
    """Search the shop's catalogue."""

    query: str = Field(description="The kind of product, without the filters")
    brand: str | None = None
    max_price: float | None = Field(None, multiple_of=0.01)
    in_stock_only: bool = False
    sort_by: Literal["price", "rating", "newest"] | None = None


class CreateEvent(BaseModel):
    """Add an event to the user's calendar."""

    title: str
    date: datetime.date
    start_time: str | None = Field(None, pattern=r"^\d{2}:\d{2}$", description="24-hour clock, HH:MM")
    duration_minutes: int | None = None
    attendees: list[str] = Field(default_factory=list, description="E-mail addresses to invite")


class GetWeather(BaseModel):
    """Get the weather forecast for a city."""

    city: str
    date: Optional[datetime.date] = None  # noqa: UP045
    unit: Literal["celsius", "fahrenheit"] = "celsius"
    hourly: bool = False


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class SearchLogs(BaseModel):
    """Fetch the log lines of a service."""

    service: str
    level: Level | None = None
    since: datetime.date | None = None
    contains: str | None = Field(None, description="Text that each line must contain")
    limit: int = Field(100, ge=1, le=1000)


Unit = Literal["kilometers", "miles", "kilograms", "pounds", "liters", "gallons"]


class ConvertUnits(BaseModel):
    """Convert a length, a weight or a volume to another unit."""

    value: float
    from_unit: Unit
    to_unit: Unit | None = Field(None, description="By default, the metric or imperial counterpart")
    decimals: int | None = None


class BookHotel(BaseModel):
    """Book a hotel room."""

    city: str
    check_in: datetime.date
    nights: int = 1
    guests: int = 1
    breakfast: bool | None = None
    max_price_per_night: float | None = None


class Cabin(StrEnum):
    economy = "economy"
    business = "business"
    first = "first"


class SearchFlights(BaseModel):
    """Find flights between two airports."""

    origin: str = Field(pattern=r"^[A-Z]{3}$", description="Airport code")
    destination: str = Field(pattern=r"^[A-Z]{3}$", description="Airport code")
    depart_on: datetime.date | None = None
    return_on: datetime.date | None = None
    cabin: Cabin = Cabin.economy
    nonstop: bool = False


class CreateIssue(BaseModel):
    """Open an issue in the bug tracker."""

    title: str
    priority: Literal["low", "medium", "high"] = "medium"
    assignee: Optional[str] = None  # noqa: UP045
    labels: list[str] = []
    due_date: Optional[datetime.date] = None  # noqa: UP045


class RefundOrder(BaseModel):
    """Refund an order, in full or in part."""

    order_id: str
    amount: float | None = Field(None, gt=0, multiple_of=0.01, description="Leave out for a full refund")
    reason: Literal["damaged", "late", "duplicate"] | None = None
    notify_customer: bool | None = None


class FindRecipes(BaseModel):
    """Find recipes that use the given ingredients."""

    ingredients: list[str]
    diet: Literal["vegetarian", "vegan", "gluten_free"] | None = None
    max_minutes: int | None = None
    servings: int | None = None


TOOLS: dict[str, type[BaseModel]] = {
    "search_products": SearchProducts,
    "create_event": CreateEvent,
    "get_weather": GetWeather,
    "search_logs": SearchLogs,
    "convert_units": ConvertUnits,
    "book_hotel": BookHotel,
    "search_flights": SearchFlights,
    "create_issue": CreateIssue,
    "refund_order": RefundOrder,
    "find_recipes": FindRecipes,
}
