"""English abbreviations, units and symbols, and the words around them that decide how they are read."""

from vocable.text.languages import word_table


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


TITLES = word_table("""
Mr Mister, Mrs Missus, Ms Miz, Messrs Messieurs, Mme Madame, Mlle Mademoiselle, Dr Doctor, Prof Professor, St Saint,
Mt Mount, Ft Fort, Gen General, Col Colonel, Capt Captain, Lt Lieutenant, Sgt Sergeant, Cpl Corporal, Maj Major,
Adm Admiral, Cmdr Commander, Rev Reverend, Fr Father, Hon Honorable, Gov Governor, Sen Senator, Rep Representative,
Pres President, Supt Superintendent, Insp Inspector, Det Detective
""")
"""Before a name."""
STREETS = word_table("""
St Street, Dr Drive, Ave Avenue, Rd Road, Blvd Boulevard, Ln Lane, Ct Court, Pl Place, Sq Square, Hwy Highway,
Pkwy Parkway, Expy Expressway, Expwy Expressway, Fwy Freeway, Tpke Turnpike, Ter Terrace, Terr Terrace, Cir Circle,
Trl Trail, Plz Plaza, Aly Alley, Cres Crescent, Gdns Gardens, Hts Heights, Jct Junction, Xing Crossing, Rte Route
""")
"""After a name."""
BEFORE_NUMBERS = word_table("""
no number, nos numbers, p page, pp pages, vol volume, vols volumes, fig figure, figs figures, ch chapter, chap chapter,
sec section, art article, eq equation, para paragraph, apt apartment, ste suite, rm room, ext extension, tel telephone,
op opus, c circa, ca circa, est established, ver version, max maximum, min minimum, ref reference, pt part,
rte route, hwy highway, bldg building, fl floor, ex example, ep episode
""")
ABBREVIATIONS = word_table("""
etc et cetera, e.g for example, i.e that is, vs versus, cf compare, viz namely, approx approximately, dept department,
govt government, misc miscellaneous, incl including, excl excluding, esp especially, avg average, appt appointment,
jr junior, sr senior, inc incorporated, ltd limited, corp corporation, co company, bros brothers, assn association,
univ university, esq esquire, ph.d PhD, w/o without, w/ with, b/c because, n/a N A, pls please,
plz please, thx thanks, attn attention, intl international, natl national
""")
DOTLESS = word_set("""
Mr Mrs Ms Dr Prof St Mt Sgt Capt Lt Ave Rd Blvd Ln Ct Hwy Pkwy Expy Fwy Tpke etc e.g i.e vs approx Jr Ltd Inc w/o w/ b/c
n/a pls plz thx
""")
"""Those that are also written with no full stop."""
NEVER_LAST = word_set("e.g i.e vs v cf viz approx incl excl esp")

MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
)  # fmt: skip
SHORT_MONTHS = {month[:3]: month for month in MONTHS if month != "May"} | {"Sept": "September"}
MONTH_NAMES = SHORT_MONTHS | {month: month for month in MONTHS}
SHORT_DAYS = word_table("""
Mon Monday, Tue Tuesday, Tues Tuesday, Wed Wednesday, Thu Thursday, Thur Thursday, Thurs Thursday, Fri Friday,
Sat Saturday, Sun Sunday
""")
DAY_NAMES = SHORT_DAYS | {day: day for day in SHORT_DAYS.values()}
TIME_ZONES = ("UTC", "GMT", "EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT", "CET", "CEST", "BST", "IST", "JST")

CURRENCIES = word_table("""
$ dollar, € euro, £ pound, ¥ yen, ₹ rupee, ₩ won, ₽ ruble, ₺ lira, ₪ shekel, ₱ peso, ₦ naira, ₿ bitcoin,
US$ US dollar, C$ Canadian dollar, CA$ Canadian dollar, A$ Australian dollar, AU$ Australian dollar, R$ real,
NZ$ New Zealand dollar, HK$ Hong Kong dollar, S$ Singapore dollar, USD dollar, EUR euro, GBP pound, JPY yen, INR rupee,
CAD Canadian dollar, AUD Australian dollar, NZD New Zealand dollar, HKD Hong Kong dollar, CHF Swiss franc, CNY yuan,
Rs rupee, Rs. rupee, RMB yuan, KRW won, MXN Mexican peso, BTC bitcoin
""")
_PREFIXES = word_table("p pico, n nano, µ micro, μ micro, m milli, k kilo, M mega, G giga, T tera")
_PREFIXED = word_table("""
Hz hertz, W watt, Wh watt-hour, V volt, J joule, Pa pascal, Ω ohm, eV electronvolt, Sv sievert, mol mole
""")
UNITS = {
    prefix + symbol: size + name for prefix, size in {"": "", **_PREFIXES}.items() for symbol, name in _PREFIXED.items()
}
del UNITS["TV"], UNITS["MV"], UNITS["GV"]
UNITS |= word_table("""
km kilometer, m meter, cm centimeter, mm millimeter, nm nanometer, µm micrometer, μm micrometer, mi mile, yd yard,
ft foot, in inch, kg kilogram, g gram, mg milligram, µg microgram, μg microgram, lb pound, lbs pound, oz ounce, l liter,
L liter, ml milliliter, mL milliliter, cl centiliter, gal gallon, tsp teaspoon, tbsp tablespoon, h hour, hr hour,
hrs hour, min minute, mins minute, s second, sec second, secs second, ms millisecond, ns nanosecond, yr year, yrs year,
mph mile per hour, kph kilometer per hour, mpg mile per gallon, rpm revolution per minute, bpm beat per minute,
fps frame per second, kB kilobyte, KB kilobyte, MB megabyte, GB gigabyte, TB terabyte, PB petabyte, KiB kibibyte,
MiB mebibyte, GiB gibibyte, TiB tebibyte, bps bit per second, kbps kilobit per second, Mbps megabit per second,
Gbps gigabit per second, mA milliamp, mAh milliamp-hour, dB decibel, kcal kilocalorie, cal calorie, hPa hectopascal,
hp horsepower, ha hectare, px pixel, ° degree, °C degree Celsius, ℃ degree Celsius, °F degree Fahrenheit,
℉ degree Fahrenheit, % percent, ‰ per mille, ¢ cent, cc C C, dm decimeter, dl deciliter, dL deciliter, µl microliter,
μl microliter, µs microsecond, μs microsecond, ng nanogram, mcg microgram, qt quart, kN kilonewton, kΩ kiloohm,
mmHg millimeter of mercury, psi pound per square inch, atm atmosphere, mbar millibar, ppm part per million,
dpi dot per inch, wpm word per minute, kmh kilometer per hour, sqft square foot, sqm square meter, wk week, wks week,
mo month, mos month, pts point, pcs piece, µF microfarad, μF microfarad, nF nanofarad, pF picofarad,
kbit kilobit, Mbit megabit, Gbit gigabit
""")
UNITS |= CURRENCIES
PLURALS = word_table("foot feet, inch inches, penny pence, paisa paise, half halves, real reais")
UNCOUNTED = word_set("horsepower percent per yen won yuan naira lira bitcoin C")
CENTS = word_table("$ cent, € cent, £ penny, ₹ paisa")
SCALE_WORDS = ("thousand", "million", "billion", "trillion")
SCALES = word_table(
    "k thousand, K thousand, m million, M million, mn million, B billion, b billion, bn billion, T trillion"
)
SYMBOLS = word_table("""
& and, + plus, = equals, @ at, × times, ÷ divided by, ± plus or minus, − minus, ≈ about, ≠ is not equal to,
≤ is at most, ≥ is at least, § section, ¶ paragraph, № number, ° degrees, % percent, √ the square root of, ∞ infinity,
→ to, ♯ sharp, ♭ flat, ² squared, ³ cubed, $ dollar, € euro, £ pound, ¥ yen, ₩ won, ₹ rupee, ¢ cent
""")
OPERATORS = word_table("""
>= is greater than or equal to, <= is less than or equal to, != is not equal to, == equals, -> to, => gives
""")
PERIODS = word_table("d day, mth month, y year, pp person, ea item")
"""Units only after a slash."""
KEYS = word_table("Ctrl Control, Cmd Command, Esc Escape, PgUp Page Up, PgDn Page Down")
MENU_WORDS = word_set("""
open click tap choose select navigate under menu settings preferences file edit view tools options
""")
"""After one of these, an arrow leads through menus."""
SECRETS = word_set("pin otp code passcode password cvv")
BEFORE_CODES = {
    **dict.fromkeys(word_set("code zip postcode extension ext"), 3),
    **dict.fromkeys(word_set("order invoice booking reference confirmation ticket policy isbn"), 5),
    **dict.fromkeys(word_set("call phone tel telephone dial text fax mobile cell account card id serial tracking"), 6),
}
"""With the fewest digits that are read one by one after each."""
COMPASS = word_table("N North, E East, S South, W West, NE Northeast, NW Northwest, SE Southeast, SW Southwest")
STATES = word_table("""
AL Alabama, AK Alaska, AZ Arizona, AR Arkansas, CA California, CO Colorado, CT Connecticut, DE Delaware, FL Florida,
GA Georgia, HI Hawaii, ID Idaho, IL Illinois, IN Indiana, IA Iowa, KS Kansas, KY Kentucky, LA Louisiana, ME Maine,
MD Maryland, MA Massachusetts, MI Michigan, MN Minnesota, MS Mississippi, MO Missouri, MT Montana, NE Nebraska,
NV Nevada, NH New Hampshire, NJ New Jersey, NM New Mexico, NY New York, NC North Carolina, ND North Dakota, OH Ohio,
OK Oklahoma, OR Oregon, PA Pennsylvania, RI Rhode Island, SC South Carolina, SD South Dakota, TN Tennessee, TX Texas,
UT Utah, VT Vermont, VA Virginia, WA Washington, WV West Virginia, WI Wisconsin, WY Wyoming, DC D C
""")
IN_ADDRESSES = word_table("""
. dot, @ at, / slash, \\ backslash, - dash, _ underscore, : colon, + plus, = equals, & and, # hash, ~ tilde,
? question mark, % percent, ! exclamation mark
""")

NUMBERED = word_set("""
chapter part book volume vol act scene section article appendix phase stage type class level grade episode series
canto psalm table figure plate title war bowl round mark
""")
"""A Roman numeral after one of these is a count."""
LETTERED = word_set("plan vitamin option letter grade type group team row gate point size block exhibit hepatitis")
"""A letter after one of these is no initial."""
RULERS = word_set("king queen pope emperor empress tsar czar prince pharaoh sultan kaiser duke")
REGNAL_NAMES = word_set("""
Henry Edward George William Charles James Richard Elizabeth Mary Louis Philip Frederick Wilhelm Napoleon Peter Catherine
Alexander Nicholas Ivan Paul John Pius Leo Benedict Gregory Clement Innocent Urban Ferdinand Alfonso Felipe Carlos
Francis Joseph Otto Gustav Christian Constantine Ramses Ramesses Cleopatra Ptolemy Darius Mehmed Isabella Leopold
""")
BEFORE_YEARS = word_set("in since until till during year circa c spring summer autumn fall winter ad")

STARTERS = word_set("""
A An The This That These Those There Then Here He She It We You They I His Her Its Our Your Their My But And So Yet Now
Next If When While What Who Why How Where Which After Before In On At For As Please Do Is Are Was Were Can Will Let No
Yes However Some All Each Every Not Come See Bring Take Call Go Don Thanks Thank Later Today Tomorrow Nobody Everyone
""")
"""After an abbreviation, one of these shows that its full stop also ended a sentence."""
FUNCTION_WORDS = frozenset(word.lower() for word in STARTERS) | word_set("""
of to by or nor with from into about than because though be been am has have had does did would could should me him us
them just maybe really actually well wait sorry okay yeah oh like never only even
""")
SHORT_WORDS = frozenset(word.upper() for word in STARTERS) | word_set(
    "OF TO BY BE ME UP OR OUT OFF VERY MUST STOP END PIN"
)
"""In capitals these are stressed words, and not initials."""
INITIALISMS = word_set("""
USA UK EU UN FBI CIA CEO DNA AI API USB CPU GPU FAQ IBM URL UFO ID OK NBA IRS ATM VIP DIY NAACP ISBN SSN IP
""")
