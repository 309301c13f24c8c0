import pytest

from netsim.report.wording import in_units


@pytest.mark.parametrize(
    ("interval", "text"), [(2.44e-4, "240"), (2.44e-3, "2,400"), (1.23e-7, "0.12"), (1e-9, "0.01")]
)
def test_an_interval_has_two_digits_and_no_exponent(interval, text):
    assert in_units("s", 99e-6, interval) == f"99 ±{text} µs"
