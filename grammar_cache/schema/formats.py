"""The standard formats, as regular expressions.

Validators disagree on the edge cases of most formats, so each format has two patterns. `generated` matches
only strings that all validators accept. `superset` matches every string that any validator accepts, and is
avoided when a value must not have the format.

Durations are the exception: we generate some that strict validators refuse, and a note says so.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Format:
    generated: str
    superset: str = r"[^]*"
    max_length: int | None = None
    left_out: str = ""
    """The valid values that we never generate, if there are any."""
    left_out_prefix: str = ""
    """A Python regex for the start of a left-out value, so that an answer which attempted one is marked."""
    is_checked: bool = False
    """Whether `generated` also matches invalid values, which a check must refuse."""
    widened: str = ""
    """How `generated` goes beyond the specification, if it does."""


_HEX = "[0-9A-Fa-f]"

_YEAR = r"(?!0000)\d{4}"
_FOURTH = r"(?:0[48]|[2468][048]|[13579][26])"
_DAY_OF_ANY_YEAR = (
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
)
_DATE = rf"(?:{_YEAR}-{_DAY_OF_ANY_YEAR}|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,9}})?(?:[Zz]|[+-]{_CLOCK})"

_AMOUNT = r"\d{1,9}"
_DURATION_TIME = rf"T(?=\d)(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}(?:\.{_AMOUNT})?S)?"
_DURATION_DATE = rf"(?:{_AMOUNT}Y)?(?:{_AMOUNT}M)?(?:{_AMOUNT}D)?"
_DURATION = rf"-?P(?=[\dT])(?:{_DURATION_DATE}(?:{_DURATION_TIME})?|{_AMOUNT}W)"

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"


def _ipv6() -> str:
    group = f"{_HEX}{{1,4}}"
    forms = [f"(?:{group}:){{7}}{group}", f"(?:{group}:){{6}}{_IPV4}"]
    for before in range(8):
        head = ":".join([group] * before) + "::"
        forms.append(f"{head}(?:(?:{group}:){{0,{6 - before}}}{group})?" if before < 7 else head)
        if before < 6:
            forms.append(f"{head}(?:{group}:){{0,{5 - before}}}{_IPV4}")
    return f"(?:{'|'.join(forms)})"


# Two hyphens in a label's third and fourth places mark Punycode, which would have to decode.
_LABEL = r"(?![^.]{2}--)[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"
_BEYOND_ASCII = r"\u00a1-\ud7ff"
_ANY_LABEL = rf"[A-Za-z0-9{_BEYOND_ASCII}][A-Za-z0-9{_BEYOND_ASCII}-]*"


def _email(letters: str, label: str) -> str:
    word = rf"[\w!#$%&'*+/=?^`{{|}}~{letters}-]+"
    return rf"(?=[^@]{{1,64}}@){word}(?:\.{word})*@{label}(?:\.{label})+"


def _uri(letters: str, allow_relative: bool) -> str:
    def one(extra: str) -> str:
        return rf"(?:[\w.~!$&'()*+,;={letters}{extra}-]|%{_HEX}{_HEX})"

    authority = rf"//(?:{one(':')}*@)?{one('')}*(?::\d{{0,5}})?(?:/{one(':@/')}*)?"
    rooted = rf"/(?:{one(':@')}{one(':@/')}*)?"
    paths = rf"[A-Za-z][A-Za-z0-9+.-]*:(?:{authority}|{rooted}|{one(':@')}{one(':@/')}*|)"
    if allow_relative:
        paths += rf"|{authority}|{rooted}|{one('@')}+(?:/{one(':@/')}*)?|"
    return rf"(?:{paths})(?:\?{one(':@/?')}*)?(?:#{one(':@/?')}*)?"


_IRI_LETTERS = r"\u00a0-\ud7ff"
_HAS_SCHEME = r"[A-Za-z][^:]*:[^]*"
_POINTER = r"(?:/(?:[^~]|~[01])*)?"
_VARIABLE = r"\w+(?:\.\w+)*(?::[1-9]\d{0,2}|\*)?"
_URI_TEMPLATE = rf"(?:[\w!#$&()*+,./:;=?@\[\]~-]|%{_HEX}{_HEX}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"


def _regex() -> str:
    plain = r"[\w !\"#%&',/:;<=>@`~.-]|\\[dDwWsS.*+?^$|(){}\[\]\\/]"
    members = r"\[\^?(?:a-z|A-Z|0-9|a-f|A-F|1-9|[\w .,:/@+*?]|\\[dws.-])+-?\]"
    quantifier = r"(?:[*+?]\??|\{\d\d?,?\}|\{[01],[1-9]\d?\})?"
    atom = f"(?:{plain}|{members}){quantifier}"
    group = rf"\((?:\?:)?(?:{atom}|\|)*\){quantifier}"
    return rf"(?:{atom}|{group}|[|^$])*"


_NO_IP_LITERAL: Any = {
    "left_out": "hosts written in square brackets",
    "left_out_prefix": r"[^/]*//(?:[^/]*@)?\[",
}
_NO_LEAP_SECOND: Any = {
    "left_out": "leap seconds, more than nine decimals, and times without a zone. RFC 3339 demands a zone, "
    "so for a local time, such as pydantic's NaiveDatetime, use a 'pattern' instead",
    "left_out_prefix": r"(?:.*[Tt])?\d\d:\d\d:6|.*\.\d{10}",
}
_ODD_EMAILS = r'\\"|[^@]+@(?:\[|[\w-]+["<])'
_PUNYCODE = r"(?:.*[.@])?[^.]{2}--"

FORMATS = {
    "date": Format(_DATE, r"\d{4}-\d\d-\d\d\s*"),
    "time": Format(_TIME, r"\d\d:\d\d[^]*", **_NO_LEAP_SECOND),
    "date-time": Format(f"{_DATE}[Tt]{_TIME}", r"\d{4}-\d\d-\d\d[^]+", **_NO_LEAP_SECOND),
    "duration": Format(
        _DURATION,
        r"[+-]?P[^]*",
        left_out="amounts of more than nine digits or decimals",
        left_out_prefix=r"-?P.*\d{10}",
        widened="As pydantic writes a timedelta, it may skip a unit (PT1H5S), have decimals in its seconds "
        "(PT1.5S) or be negative (-P1D). A validator that keeps to RFC 3339 refuses those.",
    ),
    "email": Format(
        _email("", _LABEL),
        r"[^]*@[^]*",
        254,
        "quoted local parts, Punycode labels, and domains without a dot",
        f"{_ODD_EMAILS}|[^@]+(?=@){_PUNYCODE}",
    ),
    "idn-email": Format(
        _email(_BEYOND_ASCII, _ANY_LABEL),
        r"[^]*@[^]*",
        254,
        "quoted local parts, and domains without a dot",
        _ODD_EMAILS,
        is_checked=True,
    ),
    "hostname": Format(_HOSTNAME, r"[^ /:@]+", 253, "Punycode labels", _PUNYCODE),
    "idn-hostname": Format(rf"{_ANY_LABEL}(?:\.{_ANY_LABEL})*", r"[^ /:@]+", 253, is_checked=True),
    "ipv4": Format(_IPV4, r"\d+\.\d+\.\d+\.\d+"),
    "ipv6": Format(_ipv6(), rf"{_HEX}*:{_HEX}*:[^]*"),
    "uri": Format(_uri("", False), _HAS_SCHEME, **_NO_IP_LITERAL),
    "uri-reference": Format(_uri("", True), **_NO_IP_LITERAL),
    "iri": Format(_uri(_IRI_LETTERS, False), _HAS_SCHEME, **_NO_IP_LITERAL),
    "iri-reference": Format(_uri(_IRI_LETTERS, True), **_NO_IP_LITERAL),
    "uri-template": Format(
        _URI_TEMPLATE, left_out="templates outside ASCII", left_out_prefix=r".*[^\x00-\x7f]"
    ),
    "uuid": Format(f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}", r"[^]{8}-[^]{4}-[^]{4}-[^]{4}-[^]*"),
    "json-pointer": Format(_POINTER, r"(?:/[^]*)?"),
    "relative-json-pointer": Format(
        rf"(?:0|[1-9]{{1,9}})(?:#|{_POINTER})",
        r"\p{N}[^]*",
        left_out="prefixes that are long or hold a 0",
        left_out_prefix=r"[1-9]\d*0|\d{10}",
    ),
    "regex": Format(
        _regex(), left_out="nested groups, lookarounds and uncommon classes", left_out_prefix=r"[^*+?]"
    ),
}
