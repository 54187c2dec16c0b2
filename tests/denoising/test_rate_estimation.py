"""The frame rate that is estimated for a take whose stated rate is unreliable."""

from dataclasses import replace

from rigflow.demo.walk import make_walk
from rigflow.denoising.rate_estimation import estimate_rate
from rigflow.mapping.take import prepare_take
from rigflow.motion.standard_skeleton import make_standard_clip


def test_motionless_take_keeps_its_stated_rate():
    clip = make_standard_clip(make_walk(1), 30)[:1].repeat_frames(120)
    assert estimate_rate(prepare_take(replace(clip, fps=24)), "cpu") == 24
