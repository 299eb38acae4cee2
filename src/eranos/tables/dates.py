"""Write the dates of Stata, SPSS and SAS as those of a workbook are written.

Each stores a date as a number, which only its column's display format tells from any other.
pyreadstat knows few of those formats, and gives up a file for one date that is out of range.
"""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

import pyarrow as pa

from eranos.tables.cells import written

_DAY = 86_400
_SAS_DAYS = (
    "DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|"
    "MONYY|QTRR?|WEEKDAT[EX]|WEEKDAY|WEEK[UVW]|WORDDAT[EX]|YEAR|YYMON|(E|B|IS)8601DA|NLDATE[A-Z]*|"
    "EURDF(DD|DE|MY|WDX|WKX)|MINGUO|NENGO"
)
_SAS_MOMENTS = (
    "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(E|B|IS)8601D[NTXZ]|NLDATM[A-Z]*|"
    "EURDFDT"
)
_SAS_TIMES = "TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(E|B|IS)8601(TM|TZ|LZ)|NLTIME"


@dataclass(frozen=True)
class Clock:
    """Counts in units of so many `seconds` from `origin`. Without one, it counts a span of time."""

    formats: str
    origin: datetime | None
    seconds: float = 1

    def shows(self, display: str | None) -> bool:
        return bool(re.fullmatch(rf"(?:{self.formats})\d*\.?\d*", display or "", re.IGNORECASE))

    def texts(self, numbers: pa.Array) -> pa.Array:
        coded = numbers.dictionary_encode()
        texts = pa.array(map(self._text, coded.dictionary.to_pylist()), pa.string())
        return texts.take(coded.indices)

    def _text(self, number: float) -> str:
        try:
            span = timedelta(milliseconds=round(number * self.seconds * 1000))
            if self.origin:
                return written(self.origin + span)
            return written(span if span.days else (datetime.min + span).time())
        except (OverflowError, ValueError):
            return "#NUM!"


_1960 = datetime(1960, 1, 1)
# Stata's weeks, months and quarters stay the counts that they are, as a model would use them.
STATA = (Clock("%-?t?d.*", _1960, _DAY), Clock("%-?tc.*", _1960, 0.001))
SPSS = (
    Clock("[AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR", datetime(1582, 10, 14)),
    Clock("[DM]?TIME", None),
)
SAS = (Clock(_SAS_DAYS, _1960, _DAY), Clock(_SAS_MOMENTS, _1960), Clock(_SAS_TIMES, None))
