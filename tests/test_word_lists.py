"""Lists of words: every row is an entry, is named in a warning, or gets the list refused."""

import pytest
from support import text

import tokengraft
from tokengraft import InputError
from tokengraft.corpus import list_rows
from tokengraft.corpus.word_lists import read_word_lists


def read(path, content, **options):
    path.write_bytes(content.encode())
    return read_word_lists([str(path)], **options)[0]


COUNTED = {"їжак": 1200, "м'яч": 30, "Нью Йорк": 4}


@pytest.mark.parametrize(
    "content",
    [
        "їжак\t1200\nм'яч\t30\nНью Йорк\t4",
        '\ufeffword,count\r\nїжак,1200\r\n\r\nм\'яч,30\r\n"Нью Йорк",4\r\n,\r\n',
        "Частоти, 2024\n\nслово;частота\nїжак;1 200\nм'яч;30\nНью Йорк;4,0\n",
        "rank,word,freq\n1,їжак,1200\n2,м'яч,30\n3,Нью Йорк,4\n",
        "   1200 їжак\n     30 м'яч\n      4 Нью Йорк\n",
        "word,count\nїжак,1200\nм'яч,30\nНью Йорк,4\nРазом,1234\n",
        "їжак 1200 n\nм'яч 30\nНью Йорк 4 ns\n",
        "rank word count\n1 їжак 1200\n2 м'яч 30\n3 Нью Йорк 4\n",
        "1 1200 їжак\n2 30 м'яч\n3 4 Нью Йорк\n",
        "1\tїжак\t1200\n2\tм'яч\t30\n3\tНью Йорк\t4\n",
        "word,freq_rank,uses\nїжак,5,1200\nм'яч,70,30\nНью Йорк,900,4\n",
        "їжак,1,1200\nм'яч,2,30\nНью Йорк,3,4\n",
        "# a comment\nїжак 1000\nм'яч 30\nНью Йорк 4\nїжак 200\n",
    ],
)
def test_lists_with_counts(tmp_path, content):
    assert read(tmp_path / "list.csv", content, has_counts=True).entries == COUNTED
    assert read(tmp_path / "list.csv", content, expects_counts=True).entries == COUNTED


@pytest.mark.parametrize(
    "content",
    [
        "їжак\nм'яч\nНью Йорк",
        "\ufeffWord\r\n\r\nїжак \r\nм'яч\r\nНью Йорк\r\n",
        "їжак; м'яч; Нью Йорк",
        "rank,word\n10,їжак\n25,м'яч\n70,Нью Йорк",
        "0\tїжак\n1\tм'яч\n2\tНью Йорк",
        "1. їжак\n2. м'яч\n3. Нью Йорк",
        "3\nїжак/AB\tpo:noun\nм'яч/12,7\nНью Йорк",
        "term\tnote\nїжак\tа\nм'яч\tб\nНью Йорк\tв",
    ],
)
def test_lists_without_counts(tmp_path, content):
    assert read(tmp_path / "list.txt", content).entries == dict.fromkeys(COUNTED, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("а\t1.200\nб\t30\n", "line 1: '1.200' may be a fraction"),
        ("а\t1\nб\t2\nв\tбагато\n", "line 3"),
        ("word,count\nа,\nб,2\nв,3\n", "line 2"),
        ("а,#N/A\nб,2\nв,3\n", "line 1"),
        ("їжак/AB\nкіт/C\n", "may be hunspell's flags"),
        ("\n", "no words"),
    ],
)
def test_an_ambiguous_list_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / "list.txt", content)


@pytest.mark.parametrize(
    ("content", "entries"),
    [
        (
            "Суми 10\nЛуцьк 20\nОдеса 30\nЛьвів 60",
            {"Суми": 10, "Луцьк": 20, "Одеса": 30, "Львів": 60},
        ),
        ("word,count\nа,1\nб,2\nв,3", {"а": 1, "б": 2, "в": 3}),
        ("Windows 10 500\n1984 7\nїжак 3", {"Windows 10": 500, "1984": 7, "їжак": 3}),
        ("word\nkm/h\nm/s", {"km/h": 1, "m/s": 1}),
    ],
)
def test_what_only_looks_like_a_total_a_rank_or_a_flag_stays(tmp_path, content, entries):
    assert read(tmp_path / "list.txt", content, expects_counts=True).entries == entries


@pytest.mark.parametrize(
    "entries",
    [
        ["Windows 11", "iPhone 15", "Boeing 747"],
        ["Windows 11", "Windows 10", "Windows 8", "Windows 7", "Windows 3", "Windows 2"],
        ["7 Up", "50 Cent", "21 Savage"],
        ["aspirin", "Omega 3", "Vitamin 12", "Formula 1"],
        ["2,4-D", "1,3-butadiene", "2,3-butanediol"],
    ],
)
def test_numbers_that_may_be_part_of_the_entries_need_the_key(tmp_path, entries):
    with pytest.raises(InputError, match=r"list\.txt, line \d.*has_counts"):
        read(tmp_path / "list.txt", "\n".join(entries))
    listed = read(tmp_path / "list.txt", "\n".join(entries), has_counts=False)
    assert (list(listed.entries), listed.warnings) == (entries, [])


def test_a_long_list_in_order_of_its_counts_needs_no_key(tmp_path):
    counts = {f"w{word}": 5000 - at for at, word in enumerate(set(text.words(text.LATIN, 400)))}
    listed = read(tmp_path / "list.txt", "\n".join(f"{w} {n}" for w, n in counts.items()))
    assert (listed.entries, listed.warnings) == (counts, [])


def test_has_counts_is_held_to(tmp_path):
    with pytest.raises(InputError, match="there are no counts"):
        read(tmp_path / "list.txt", "one\ntwo", has_counts=True)
    assert list(read(tmp_path / "a.tsv", "a\t5\nb\t3", has_counts=False).entries) == ["a", "b"]


@pytest.mark.parametrize("entry", ["name", "Word", "text", "terms", "form"])
@pytest.mark.parametrize("at", [1, 3, 8])
def test_an_entry_that_could_name_a_column_drops_no_row(tmp_path, entry, at):
    entries = [f"entry{letter}" for letter in "abcdefghij"]
    entries.insert(at, entry)
    assert list(read(tmp_path / "list.txt", "\n".join(entries)).entries) == entries


def test_each_row_that_is_no_entry_is_named(tmp_path):
    content = "# made in May\nFrequencies\nword,count\na,3\nb,0\nc,2\n,4\n"
    listed = read(tmp_path / "list.csv", content)
    assert listed.entries == {"a": 3, "c": 2}
    for said in ("(a comment)", "line 2 'Frequencies'", "(a header)", "line 5 'b'", "line 7"):
        assert said in listed.warnings[0]


def test_the_key_reaches_every_place_that_reads_a_list(recipe, small_host, tmp_path, cli):
    path = text.write(tmp_path / "list.txt", ["їжак 11", "ґанок 15", "щука 7"])
    counted = {"corpus": [{"frequencies": path, "has_counts": True}]}
    assert tokengraft.adapt(recipe(donor=counted)).replaced > 0
    with pytest.raises(InputError, match="has_counts"):
        tokengraft.adapt(recipe(donor={"words": path}))
    report = tokengraft.adapt(recipe(donor={"words": path, "has_counts": True}))
    assert {entry.word for entry in report.donors[0].entries} == {"їжак", "ґанок", "щука"}
    audit = ("audit", small_host("bytes"), "--words", path)
    assert cli(*audit)[0] == 2
    assert "їжак 11" in cli(*audit, "--no-has-counts")[1]


def test_a_list_past_its_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(list_rows, "MAX_ENTRIES", 100)
    monkeypatch.setattr(list_rows.LineReader, "lines", None)
    with pytest.raises(InputError, match="over 100 entries"):
        read(tmp_path / "list.txt", "word\n" * 102)


def test_numbers_that_add_up_are_counts(small_host, tmp_path):
    towns = text.write(tmp_path / "towns.txt", ["Рівне 4", "Чернігів 9", "Ніжин 2", "Київ 15"])
    (coverage,) = tokengraft.audit(small_host("bytes"), words=[towns]).coverage
    assert (coverage.entries, coverage.missing[0]) == (4, "Рівне")
