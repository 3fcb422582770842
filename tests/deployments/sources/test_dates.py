import pytest

from deployments.sources.dates import StatedDates

MOMENT = "2024-03-05T14:30:00Z"


@pytest.mark.parametrize(
    ("text", "value", "invented"),
    [
        ("5 March 2024 at 14:30 UTC", MOMENT, []),
        ("3/5/24, 2:30 p.m. EST", MOMENT, []),
        ("2024-03-05T14:30:00.120+01:00", MOMENT, []),
        ("20240305T143000Z", MOMENT, []),
        ("5 March 2024, 2pm Berlin time", MOMENT, []),
        ("5 March 2024 at 14:30", MOMENT, ["zone"]),
        ("5 March 2024 at 14:30. Total 12.50 VAT", MOMENT, ["zone"]),
        ("5.3.2024, 14.30 Uhr", MOMENT, ["zone"]),
        ("5 March 2024, total 14.30", MOMENT, ["time", "zone"]),
        ("Noon, sharp", "12:00:00+02:00", ["zone"]),
        ("On 5 March", "2024-03-05", ["year"]),
        ("In March 2024", "2024-03-01", ["day"]),
        ("Anything", "2024-03", []),
    ],
)
def test_a_part_that_the_text_lacks_is_invented(text, value, invented):
    assert StatedDates(text).invented_parts(value) == invented
