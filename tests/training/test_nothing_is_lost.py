"""Seeded sequences of init, train, stop and edit, which must lose no photo, label or finished model."""

import random
import re
import shutil
from pathlib import Path

import pytest
from support.command_line import darknet
from support.training import cfg_text, contents, iterations, label_line, stopped, write_scene

pytestmark = pytest.mark.usefixtures("no_chart")

SETS = {"cells": "red\nblue\n", "birds": "eagle\nowl\n"}  # their pictures have the same names
STEPS = 22


class Owner:
    """Does at random what the owner of two data sets might, and remembers what must never be lost."""

    def __init__(self, seed):
        self.rng, self.folder = random.Random(seed), Path("run")
        self.originals = {}  # the contents of the sets' files, by path
        self.weights = set()  # finished ones, and those that a command was given from the backup folder
        self.models = set()  # final weights, each with the cfg that it was trained with
        self.command = None  # the latest that trained, without the folder
        self.stopped_at = None  # its iteration, until something that it depends on is edited
        self.is_edited = False  # whether pictures, labels or cfg have changed since it ran
        Path("tiny.cfg").write_text(cfg_text())
        for name, classes in SETS.items():
            Path(name).mkdir()
            self.write(Path(name, "classes.txt"), classes)
            for _ in range(5):
                self.add_picture(name)

    def act(self):
        actions = {
            self.train: 6,
            self.repeat: 4,
            self.lengthen: 3,
            self.init: 2,
            self.add_picture: 1,
            self.relabel: 1,
            self.relabel_in_run: 1,
            self.edit_cfg: 1,
            self.move: 1,
        }
        self.rng.choices(list(actions), list(actions.values()))[0]()

    def check(self):
        assert {path: path.read_bytes() for name in SETS for path in Path(name).iterdir()} == self.originals
        assert not self.weights - contents(self.folder / "backup")
        pairs = {
            (weights.read_bytes(), without_length(cfg.read_text()))
            for cfg in (self.folder / "backup").rglob("obj_trained.cfg")
            for weights in cfg.parent.glob("*.weights")
        }
        assert not self.models - pairs

    def write(self, path, text):
        path.write_text(text)
        self.originals[path] = path.read_bytes()

    def add_picture(self, name=None):
        folder = Path(name or self.rng.choice(list(SETS)))
        picture = folder / f"{len(list(folder.glob('*.png')))}.png"
        self.write(
            picture.with_suffix(".txt"), label_line(*write_scene(picture, self.rng.randrange(1 << 30)))
        )
        self.originals[picture] = picture.read_bytes()

    def relabel(self):
        self.write(Path(self.rng.choice(list(SETS)), f"{self.rng.randrange(5)}.txt"), self.new_label())

    def relabel_in_run(self):
        picture = self.rng.choice((self.folder / "train.txt").read_text().splitlines())
        Path(picture).with_suffix(".txt").write_text(self.new_label())
        self.stopped_at, self.is_edited = None, True

    def new_label(self):
        return f"{self.rng.randrange(2)} .5 .5 {self.rng.uniform(0.2, 0.6)} .4\n"

    def edit_cfg(self):
        self.set_key("hue", lambda _: self.rng.uniform(0, 0.1))
        self.stopped_at, self.is_edited = None, True

    def lengthen(self):
        self.set_key("max_batches", lambda old: int(old) + 3)

    def set_key(self, key, change):
        cfg = self.folder / "obj.cfg"
        cfg.write_text(re.sub(rf"(?m)(?<=^{key}=).*", lambda old: str(change(old[0])), cfg.read_text()))

    def init(self):
        flags = "-outdir", self.folder, "-batch", 2, "-steps", self.rng.choice([4, 6]), "-overwrite"
        run = darknet("init", self.rng.choice(list(SETS)), "tiny.cfg", *flags)
        assert run.status == 0, run.err
        with (self.folder / "obj.data").open("a") as data:
            data.write("saveweights = 2\n")
        self.stopped_at, self.is_edited = None, False  # it may have written just what was there before

    def move(self):
        self.folder = Path(shutil.move(self.folder, f"{self.folder}-moved"))
        self.init()

    def train(self):
        saved = sorted(path.relative_to(self.folder) for path in self.folder.glob("backup/**/*.weights"))
        weights = self.rng.choice(saved) if saved and self.rng.random() < 0.5 else "start.weights"
        chances = {"-map": 0.6, "-clear": 0.25}
        flags = [flag for flag, chance in chances.items() if self.rng.random() < chance]
        self.stopped_at = None
        self.run(weights, *flags)

    def repeat(self):
        if self.command:
            self.run(*self.command)

    def run(self, weights, *flags):
        files = self.folder / "obj.data", self.folder / "obj.cfg", self.folder / weights
        given = files[2].read_bytes()
        stop = self.rng.choice([1, 2, 3, 99, 99])
        run = stopped("detector", "train", *files, *flags, "-mAP_epochs", 1, "-threads", 1, at=stop)
        if run.status == 1:
            assert self.stopped_at is None, run.err
            self.follow_advice(run.err, weights, flags)
            return
        assert run.status in (0, 130), run.err
        if self.stopped_at is not None:
            assert f"at iteration {self.stopped_at}\n" in run.err
            assert iterations(run)[:1] in ([], [self.stopped_at + 1])
        if self.is_edited:
            assert "resuming" not in run.err
        if weights != "start.weights":
            self.weights.add(given)
        self.command, self.stopped_at, self.is_edited = (weights, *flags), None, False
        if match := re.search(r"iteration (\d+) is saved .* the same command goes on", run.err):
            self.stopped_at = int(match[1])
        else:
            self.remember_finished_model()

    def follow_advice(self, message, weights, flags):
        """Each refusal names two ways on."""
        assert "-clear" not in flags, message
        if self.rng.random() < 0.5:
            assert "give -clear" in message
            self.run(weights, *flags, "-clear")
        elif "raise that to go on" in message:
            done = int(re.search(r"trained for (\d+) iterations", message)[1])
            self.set_key("max_batches", lambda _: done + 2)
            self.run(weights, *flags)
        else:
            self.run(
                Path(re.search(r"give (\S+) as WEIGHTS", message)[1]).relative_to(self.folder.absolute())
            )

    def remember_finished_model(self):
        final, best = (self.folder / f"backup/obj_{label}.weights" for label in ("final", "best"))
        self.weights.update(path.read_bytes() for path in (final, best) if path.exists())
        self.models.add((final.read_bytes(), without_length((self.folder / "obj.cfg").read_text())))


def without_length(cfg):
    return re.sub(r"(?m)^(max_batches|burn_in|steps)=.*", "", cfg)


@pytest.mark.parametrize("seed", range(4))
def test_no_photo_or_finished_model_is_lost(seed):
    random.seed(seed)  # from which a run draws its own
    owner = Owner(seed)
    owner.init()
    for _ in range(STEPS):
        owner.act()
        owner.check()
    assert owner.models
