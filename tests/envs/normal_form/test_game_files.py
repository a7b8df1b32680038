import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support.runs import PLAIN_PPO, normal_form, train

import ermas
from ermas.config import load_config
from ermas_envs.errors import InputError
from ermas_envs.normal_form.files import read_game, write_nfg
from ermas_envs.normal_form.nfg import format_nfg, parse_nfg
from ermas_envs.normal_form.table import NormalForm
from ermas_envs.registry import parse_settings

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

OUTCOMES = r"""NFG 1 R "The \"toll\" {game}" { "Zoë" "Müller" }
{ { "" "" } { "a" "b" "c" } }
"A comment
on two lines"
{
{ "x" 1e2, -2.5E-1 }
{ "y" .5 -3/4 }
{ "" +7., 0 }
}
1 2 0 3 3 1
"""
PAYOFFS = [[[100, -0.25], [0, 0], [7, 0]], [[0.5, -0.75], [7, 0], [100, -0.25]]]
HEADER = 'NFG 1 D "" { "a" "b" } '


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "jeu é.nfg").write_bytes(OUTCOMES.replace("\n", newline).encode(encoding))
    game = read_game(tmp_path / "jeu é.nfg")
    assert game.payoffs.tolist() == PAYOFFS
    assert (game.title, game.comment) == ('The "toll" {game}', "A comment\non two lines")
    assert (game.players, game.labels) == (("Zoë", "Müller"), (("", ""), ("a", "b", "c")))


@pytest.mark.parametrize("strategies", ["{ 2 1 }", '{ { "u" "d" } { "l" } }'])
@pytest.mark.parametrize("body", ["1 2 3 4", '"note" { { "" 3 4 } { "" 1,2 } } 2 1'])
def test_either_header_goes_with_either_body(strategies, body):
    assert parse_nfg(f"{HEADER}{strategies} {body}").payoffs.tolist() == [[[1, 2]], [[3, 4]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: expected the header"),
        ('EFG 2 R ""', "1:1: expected the header"),
        ('NFG 1 R\n  "open', "2:3: this quoted text never ends"),
        (HEADER + "{ 1 2 }\n1 2 3", "2:6: expected a payoff.*cut short"),
        (HEADER + "{ 1 1 }\n1 2 3", "2:5: expected the end of the file"),
        (HEADER + "{ 1 1 }\n1 nan", "2:3: expected a payoff"),
        (HEADER + "{ 1 1 }\n1/0 1", "2:1: expected a payoff"),
        (HEADER + "{ 1 1 }\n1e999 1", "2:1: expected a payoff"),
        (HEADER + "{ 1 1 }\n1,5 2,5", "2:2: a comma"),
        (HEADER + "{ 1 2 }\n1,5 2,5", "2:2: a comma"),
        (HEADER + "\n{ 1 0 }", "2:5: expected player 2's number of strategies"),
        (HEADER + "\n{ 9999 9999 }", "2:1: .*more than 50,000,000"),
        (HEADER + '{ 1 1 } { { "" 1 2 } }\n2', "2:1: expected an outcome number from 0 to 1"),
        (HEADER + '{ 1 1 } {\n{ "" 1 } } 1', "2:8: expected a payoff"),
    ],
)
def test_errors_give_line_and_column(text, message):
    with pytest.raises(InputError, match=f"^g.nfg:{message}"):
        parse_nfg(text, "g.nfg")


@st.composite
def games(draw):
    shape = draw(array_shapes(max_dims=4, max_side=3))
    payoffs = draw(arrays(float, (*shape, len(shape)), elements=st.floats(-1e100, 1e100)))
    text = st.text('"\\{}, \nab博é', max_size=4)
    labels = st.none() | st.tuples(*(st.tuples(*[text] * count) for count in shape))
    players = st.tuples(*[text] * len(shape))
    return NormalForm(payoffs, draw(players), draw(labels), draw(text), draw(text))


@seeded
@given(games())
def test_a_written_game_reads_back_exactly(tmp_path_factory, game):
    path = tmp_path_factory.getbasetemp() / "written.nfg"
    write_nfg(game, path)
    again = read_game(path)
    np.testing.assert_array_equal(again.payoffs, game.payoffs)
    assert {**vars(again), "payoffs": None} == {**vars(game), "payoffs": None}


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "original"),
    [
        ("outcomes.nfg", OUTCOMES.encode()),
        ("list.nfg", format_nfg(NormalForm.from_payoffs(PAYOFFS)).encode()),
        ("g.npy", saved(np.save, PAYOFFS)),
        ("g.npz", saved(np.savez_compressed, PAYOFFS)),
    ],
    ids=["outcomes", "list", "npy", "npz"],
)
@pytest.mark.filterwarnings("ignore")
def test_a_mutated_file_gives_a_game_or_a_located_message(tmp_path, name, original):
    rng, path, refused = np.random.default_rng(0), tmp_path / name, 0
    for _ in range(500):
        at = rng.integers(len(original))
        junk = bytes(rng.choice(list(b'{}"\\,/e-.09 \n\x00\xff'), rng.integers(3)).tolist())
        path.write_bytes(original[:at] + junk + original[at + rng.choice([0, 1, 2, 999]) :])
        try:
            assert np.isfinite(read_game(path).payoffs).all()
        except InputError as error:
            refused += 1
            assert re.match(re.escape(str(path)) + r"(:\d+:\d+)" * name.endswith("nfg"), str(error))
    assert refused > 100


@pytest.mark.parametrize(
    ("data", "layout"),
    [
        (saved(np.save, np.asfortranarray(PAYOFFS).astype(">f4")), "players_last"),
        (saved(np.savez, notes=[1], payoffs=PAYOFFS), "players_last"),
        (saved(np.savez_compressed, np.moveaxis(PAYOFFS, -1, 0)), None),
    ],
    ids=["big-endian", "named", "players first"],
)
def test_arrays_give_the_same_game(tmp_path, data, layout):
    (tmp_path / "g.NPZ").write_bytes(data)
    assert read_game(tmp_path / "g.NPZ", layout).payoffs.tolist() == PAYOFFS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (saved(np.save, np.array([{}], object)), "real numbers"),
        (saved(np.save, np.zeros((3, 3))), "not a game"),
        (saved(np.save, [[[1, np.nan]]]), r"\(0, 0, 1\) is nan"),
        (saved(np.savez, [1], [2]), "holds 2 arrays"),
        (saved(np.save, PAYOFFS).replace(b"(2, 3, 2), }      ", b"(9999, 9999, 2), }"), "over 50"),
    ],
    ids=["pickle", "shape", "nan", "several", "huge"],
)
def test_arrays_that_are_not_games_are_refused(tmp_path, data, message):
    (tmp_path / "g.npy").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_game(tmp_path / "g.npy")


def test_an_array_that_is_two_different_games_needs_its_layout(tmp_path):
    row, path = np.array([[4, 1], [6, 2]]), tmp_path / "g.npy"
    np.save(path, [row, row.T])
    assert read_game(path, "players_first").payoffs[..., 0].tolist() == row.tolist()
    assert read_game(path, "players_last").payoffs[0].tolist() == row.tolist()
    with pytest.raises(InputError, match='layout="players_first"'):
        read_game(path)
    section = {"env_name": "normal_form", "game_file": str(path)}
    with pytest.raises(InputError, match=r"env\.layout: players_first"):
        load_config({"env": section})
    chosen = parse_settings(section | {"layout": "players_first"})
    assert chosen.payoffs()[..., 0].tolist() == row.tolist()
    np.save(path, np.ones((2, 2, 2)))
    assert read_game(path).shape == (2, 2)


def test_a_run_that_never_stated_its_layout_keeps_the_players_last(tmp_path):
    payoffs = np.stack([np.eye(2), [[1, 2], [3, 4]]], axis=-1)
    base, run = normal_form(tmp_path, payoffs) | PLAIN_PPO, tmp_path / "run"
    train(run, {"general.episodes": 12}, base)
    before = ermas.audit(run, 0, out=tmp_path / "before").curve
    lines = (run / "resolved.yaml").read_text().splitlines(keepends=True)
    (run / "resolved.yaml").write_text("".join(line for line in lines if "layout:" not in line))
    assert ermas.audit(run, 0, out=tmp_path / "after").curve == before
    with pytest.raises(InputError, match='was "players_last", now "players_first"'):
        train(run, {"general.episodes": 24, "env.layout": "players_first"}, base)
    assert train(run, {"general.episodes": 48}, base).summary["episodes_total"] >= 48


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.efg", 'EFG 2 R "" { "a" }', "extensive-form.*read_efg"),
        ("a.nfg", 'EFG 2 R "" { "a" }', "extensive-form.*read_efg"),
        ("a.agg", "2 2 0", "action-graph.*read_agg"),
        ("a.txt", "#BAGG\n2", "Bayesian.*read_bagg"),
        ("a.GBT", "<?xml?>", "workbook.*read_gbt"),
    ],
)
def test_gambits_other_formats_are_named_with_a_way_to_convert_them(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_game(tmp_path / name)
