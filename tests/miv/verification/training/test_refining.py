import numpy as np
import pandas as pd
import torch

from miv.settings import ExemplarSettings, HeadSettings, TrainingSettings
from miv.verification.design.design import Design
from miv.verification.heads.attentive import AttentiveHead
from miv.verification.heads.loading import load_head
from miv.verification.heads.scoring import cross_entropy, score_exemplars
from miv.verification.results.metrics import auc
from miv.verification.training.fitting import fit_folds
from storage.workspace.splits import TEST


def fitted(patients):
    """Fit both heads where a third of the frames are poor: noise, with a mark in channel 0."""
    rng, polyp = np.random.default_rng(0), np.arange(2 * patients).repeat(6)
    values = rng.normal(size=(2 * patients, 16))[polyp] + 0.7 * rng.normal(size=(len(polyp), 16))
    poor = rng.random(len(polyp)) < 1 / 3
    values[poor] = rng.normal(size=(poor.sum(), 16))
    values[:, 0] = poor
    frames = pd.DataFrame({"patient_id": (polyp // 2).astype(str), "polyp_id": polyp.astype(str)})
    splits = {str(number): [TEST, 1, 2, 3][number % 4] for number in range(patients)}
    design = Design(frames, splits, ExemplarSettings(per_polyp=4, bag_sizes=(1, 4)), 0)
    embeddings, options = torch.tensor(values).float(), {"training": TrainingSettings()}
    fits = (
        next(fit_folds(embeddings, design, [1], head=HeadSettings(kind), **options, bfloat16=False))
        for kind in ("whitened", "attentive")
    )
    return embeddings, design, *(fit[1:] for fit in fits)


def test_the_attentive_head_starts_as_the_whitened_cosine_and_learns_to_doubt_poor_frames():
    embeddings, design, (whitened, before), (head, after) = fitted(200)
    test = design.exemplars(TEST)
    start = score_exemplars(AttentiveHead.initial(whitened), embeddings, test)
    np.testing.assert_allclose(start.logit, before.test_logit, atol=1e-5)
    assert after.val_loss[0] == before.val_loss[0]
    assert cross_entropy(after.val_logit, design.exemplars(1).labels) == after.val_loss.min()
    assert auc(test.labels, after.test_logit) > auc(test.labels, before.test_logit) + 0.01
    loaded = load_head(HeadSettings("attentive"), head.to_arrays(), embeddings.device)
    again = score_exemplars(loaded, embeddings, test)
    np.testing.assert_allclose(again.logit, after.test_logit, atol=1e-5)
    assert not again.attention[test.bags.reshape(len(again.logit), -1) < 0].any()


def test_with_too_few_patients_it_stays_the_whitened_cosine():
    *_, (_, before), (_, after) = fitted(5)
    np.testing.assert_allclose(after.test_logit, before.test_logit, atol=1e-5)
