"""What to extract from each kind of document. The styles differ on purpose, as those of users do."""

import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Literal, Optional

from pydantic import BaseModel, Field

# Invoices and receipts


class Invoice(BaseModel):
    """The header of a supplier's invoice."""

    invoice_number: str = Field(description="The invoice's number, as printed")
    vendor: str = Field(description="The company that issued the invoice")
    issue_date: datetime.date
    due_date: datetime.date | None = Field(None, description="When payment is due, if stated")
    total: float = Field(multiple_of=0.01, description="The total including tax")
    currency: Literal["USD", "EUR", "GBP"] = "USD"
    purchase_order: str | None = Field(None, description="The buyer's PO number")


class ReceiptItem(BaseModel):
    name: str
    price: float


class Receipt(BaseModel):
    store: str
    date: datetime.date
    items: list[ReceiptItem]
    total: float
    cashier: Optional[str] = None  # noqa: UP045


class Service(StrEnum):
    ELECTRICITY = "electricity"
    GAS = "gas"
    WATER = "water"
    INTERNET = "internet"


class Address(BaseModel):
    street: str = Field(description="House number and street")
    city: str
    postcode: str = Field(pattern=r"^\d{5}$")


class UtilityBill(BaseModel):
    account_number: str
    service: Service
    service_address: Address
    amount_due: Decimal
    due_date: datetime.date
    autopay: bool = False
    late_fee: Decimal | None = None


class Card(BaseModel):
    type: Literal["card"]
    last_four: str = Field(pattern=r"^[0-9]{4}$")


class BankTransfer(BaseModel):
    type: Literal["bank_transfer"]
    reference: str


class Payment(BaseModel):
    """A payment that has been made."""

    payer: str
    amount: float = Field(gt=0, multiple_of=0.01)
    paid_on: datetime.date
    method: Card | BankTransfer = Field(discriminator="type")
    invoice_number: str | None = None


# E-mails


class Meeting(BaseModel):
    """A meeting announced in an e-mail."""

    organizer: str = Field(description="Full name of the person who calls the meeting")
    date: datetime.date
    start_time: str = Field(pattern=r"^\d{2}:\d{2}$", description="24-hour clock, HH:MM")
    duration_minutes: int = 30
    room: str | None = Field(None, description="Name of the room, if there is one")
    attendees: list[str] = Field(description="Full names of those invited, without the organizer")


class Problem(StrEnum):
    damaged = "damaged"
    not_delivered = "not_delivered"
    wrong_item = "wrong_item"
    billing = "billing"


class SupportTicket(BaseModel):
    customer_name: str
    customer_email: str
    phone: Optional[str] = None  # noqa: UP045
    order_id: Optional[str] = None  # noqa: UP045
    problem: Problem
    wants_refund: bool


class Recipient(BaseModel):
    name: str
    city: str


class Shipment(BaseModel):
    """Details of a shipping notification."""

    carrier: str
    tracking_number: str = Field(pattern=r"^[A-Z]{2}[0-9]{8}$")
    recipient: Recipient
    delivery_date: datetime.date | None = Field(default=None, description="Expected day of delivery")
    parcels: int = Field(default=1, ge=1)
    weight_kg: float | None = Field(default=None, description="Total weight")
    signature_required: bool


class Contact(BaseModel):
    name: str
    email: str


class OutOfOffice(BaseModel):
    sender_name: str
    reason: Literal["vacation", "conference", "parental_leave", "sick_leave"]
    back_on: datetime.date | None = None
    contacts: list[Contact]
    mobile: str | None = None


# CVs


class Candidate(BaseModel):
    name: str
    email: str
    phone: str | None = None
    city: str
    years_of_experience: int
    skills: list[str]


class Job(BaseModel):
    employer: str
    title: str
    start_year: int
    end_year: int | None = Field(None, description="Null for the current job")


class Resume(BaseModel):
    """A person's work history."""

    name: str = Field(..., description="Full name")
    jobs: list[Job] = Field(..., min_length=1, max_length=3, description="In the order listed")
    website: str | None = Field(None, description="Personal site or portfolio")


class Degree(StrEnum):
    BACHELOR = "bachelor"
    MASTER = "master"
    DOCTORATE = "doctorate"


class Education(BaseModel):
    institution: str
    degree: Degree
    subject: str
    graduation_year: int = Field(ge=1950, le=2040)
    gpa: Optional[float] = None  # noqa: UP045


class Graduate(BaseModel):
    name: str
    highest_education: Education
    languages: list[str] = Field(default_factory=list, description="Spoken languages")


class Applicant(BaseModel):
    """Screening facts from a job application."""

    full_name: str
    position: str = Field(description="The job applied for")
    available_from: datetime.date
    expected_salary: float | None = Field(None, description="Per year")
    work_mode: Literal["remote", "hybrid", "onsite"] = Field(description="The applicant's preference")
    willing_to_relocate: bool | None = None


# Lab reports


class Measurement(BaseModel):
    test: str
    value: float
    unit: str


class BloodTest(BaseModel):
    patient_name: str
    collected_on: datetime.date
    results: list[Measurement]
    fasting: bool | None = None


class WaterSample(BaseModel):
    """The analysis of one water sample."""

    sample_id: str = Field(pattern=r"^W-\d{4}-\d{3}$")
    sampled_on: datetime.date = Field(description="The day the sample was taken")
    ph: float = Field(ge=0, le=14)
    nitrate: float | None = Field(None, description="In mg/L; null if not measured")
    lead: float | None = Field(None, description="In ug/L; null if not measured")
    coliforms_detected: bool
    verdict: Literal["pass", "fail"]


class Specimen(StrEnum):
    urine = "urine"
    blood = "blood"
    throat_swab = "throat_swab"
    wound_swab = "wound_swab"


class CultureReport(BaseModel):
    accession_number: str
    specimen: Specimen
    organism: Optional[str] = None  # noqa: UP045
    resistant_to: list[str] = []
    reported_on: datetime.date
    status: Literal["preliminary", "final"] = "final"


class Device(BaseModel):
    model: str
    serial_number: str
    memory: str = Field(description="Installed memory with its unit, as written")


class HardwareTest(BaseModel):
    """A test lab's report on one device."""

    device: Device
    tested_on: datetime.date
    cycles_completed: int
    peak_temperature_c: float
    passed: bool
    technician: str | None = None
