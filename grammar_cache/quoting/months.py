"""The names of the months in the main European languages, in the form that they have in a date."""

import unicodedata
from collections import defaultdict

from grammar_cache.quoting.typography import search_key

_ABBREVIATED = """
january february march april may june july august september october november december
januar februar märz april mai juni juli august september oktober november dezember
jänner feber maerz april mai juni juli august september oktober november dezember
janvier février mars avril mai juin juillet août septembre octobre novembre décembre
enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre
janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro
januari februari maart april mei juni juli augustus september oktober november december
januari februari marts april maj juni juli augusti september oktober november desember
stycznia lutego marca kwietnia maja czerwca lipca sierpnia września października listopada grudnia
ianuarie februarie martie aprilie mai iunie iulie august septembrie octombrie noiembrie decembrie
január február március április május június július augusztus szeptember október november december
января февраля марта апреля мая июня июля августа сентября октября ноября декабря
січня лютого березня квітня травня червня липня серпня вересня жовтня листопада грудня
ιανουαρίου φεβρουαρίου μαρτίου απριλίου μαΐου ιουνίου ιουλίου αυγούστου σεπτεμβρίου οκτωβρίου νοεμβρίου
δεκεμβρίου
"""
# These are not shortened, and must not be: Finnish's November starts with "mar".
_WHOLE = """
tammikuuta helmikuuta maaliskuuta huhtikuuta toukokuuta kesäkuuta heinäkuuta elokuuta syyskuuta lokakuuta
marraskuuta joulukuuta
ledna února března dubna května června července srpna září října listopadu prosince
ocak şubat mart nisan mayis haziran temmuz ağustos eylül ekim kasim aralik
"""
_SHORTEST = 3


def _months() -> dict[str, set[int]]:
    months = defaultdict(set, mrz={3}, mrt={3})
    for names, shortest in ((_ABBREVIATED, _SHORTEST), (_WHOLE, None)):
        for index, name in enumerate(names.split()):
            for length in range(shortest or len(name), len(name) + 1):
                months[_unaccented(search_key(name[:length]))].add(index % 12 + 1)
    return dict(months)


def _unaccented(word: str) -> str:
    letters = unicodedata.normalize("NFD", word.replace("\u0131", "i"))
    return "".join(each for each in letters if not unicodedata.combining(each))


_MONTHS = _months()


def months_named(key: str) -> set[int]:
    """By a word's `search_key`. An abbreviation may stand for two, as the French "jui" does."""
    return _MONTHS.get(_unaccented(key), set())
