"""On real data, as pandas and scikit-learn save it, lockstep scores as scikit-learn does, and measures as it does."""

from importlib import import_module

import numpy as np
import pytest

from harness import evaluate, lockstep, train

pytestmark = pytest.mark.sklearn

SPLITS = 3
WEIGHTS = "--weights run/model.safetensors"


def sklearn(part):
    """Imported late, so that the other tests run without it."""
    return import_module(f"sklearn.{part}")


def save_csv(name, x, y, features):
    table = import_module("pandas").DataFrame(x, columns=features).assign(target=y)
    table.to_csv(f"{name}.csv", index=False)
    return f"--data {name}.csv"


def save_libsvm(name, x, y, _features):
    sklearn("datasets").dump_svmlight_file(x, y, f"{name}.libsvm")
    return f"--data {name}.libsvm"


def check_metrics(ours, y, predictions):
    metrics = sklearn("metrics")
    guess = predictions["prediction"]
    if ours["classes"] is None:
        assert ours["r2"] == pytest.approx(metrics.r2_score(y, guess), abs=1e-6)
        assert ours["rmse"] == pytest.approx(metrics.mean_squared_error(y, guess) ** 0.5, rel=1e-6)
        return
    precision, recall, _, samples = metrics.precision_recall_fscore_support(y, guess)
    for field, expected in [("precision", precision), ("recall", recall), ("samples", samples)]:
        assert [score[field] for score in ours["classes"]] == pytest.approx(expected.tolist())
    assert [score["name"] for score in ours["classes"]] == [str(label) for label in np.unique(y)]
    assert ours["accuracy"] == pytest.approx(metrics.accuracy_score(y, guess))
    assert ours["loss"] == pytest.approx(metrics.log_loss(y, predictions.filter(like="probability_")), abs=1e-4)
    if len(samples) == 2:
        positive = ours["positive_class"]
        pair = (y.astype(str) == positive, predictions[f"probability_{positive}"])
        assert ours["auc"] == pytest.approx(metrics.roc_auc_score(*pair))
        assert ours["pr_auc"] == pytest.approx(metrics.average_precision_score(*pair))


@pytest.mark.parametrize("save", [save_csv, save_libsvm])
@pytest.mark.parametrize("name", ["breast_cancer", "wine", "digits", "diabetes"])
def test_scores_and_metrics_match(name, save):
    data = getattr(sklearn("datasets"), f"load_{name}")()
    values = name == "diabetes"
    labels = data.target if values or save is save_libsvm else np.asarray(data.target_names)[data.target]
    ours, theirs = [], []
    for seed in range(SPLITS):
        x, test_x, y, test_y = sklearn("model_selection").train_test_split(
            data.data, labels, random_state=seed, stratify=None if values else labels
        )
        scale = sklearn("preprocessing").StandardScaler().fit(x).transform
        peer = sklearn("linear_model").Ridge() if values else sklearn("linear_model").LogisticRegression(max_iter=1000)
        theirs.append(peer.fit(scale(x), y).score(scale(test_x), test_y))
        if save is save_libsvm:  # Sparse data is not standardised for us.
            x, test_x = scale(x), scale(test_x)

        weights = f"--weights run{seed}/model.safetensors"
        settings = "--loss mse --optimizer sgd --lr 0.01 --model 1" if values else "--lr 0.01"
        train(save("train", x, y, data.feature_names), settings, f"--epochs 30 --threads 1 --out run{seed}")
        test = save("test", test_x, test_y, data.feature_names)
        metrics = evaluate(weights, test)
        ours.append(metrics["r2" if values else "accuracy"])
        if seed == 0:
            lockstep("predict --output p.csv", weights, test, ranks=2).expect(0)
            check_metrics(metrics, test_y, import_module("pandas").read_csv("p.csv", float_precision="round_trip"))
    print(f"{name}, {save.__name__}: {np.mean(ours):.4f}, and scikit-learn {np.mean(theirs):.4f}")
    assert np.mean(ours) >= np.mean(theirs) - (0.05 if values else 0.02)


def test_names_and_kept_cells_stay_text_and_columns_go_by_name():
    pandas = import_module("pandas")
    ids = ["007", "-5", "=1+1", 'a,"b"', "two\nlines", "@sum"] * 5
    table = pandas.DataFrame(
        {"id": ids, "x": [1, -1] * 15, "tint": ["red", "blue"] * 15, "y": ["=yes", "no, sir"] * 15}
    )
    table.to_csv("train.csv", index=False)
    table[["tint", "id", "x"]].to_csv("new.csv", index=False)
    job = "--data train.csv --ignore-columns id --lr 0.1"
    shown = lockstep("train --dry-run", job).expect(0).stderr
    assert all(line in shown for line in ("label: column y", "class =yes: 15 rows", "tint: one-hot in 2: blue, red"))
    assert train(job, "--positive-class =yes --eval-split 0.2 --out run")["eval"]["positive_class"] == "=yes"
    lockstep("predict --data new.csv --keep-columns id --output p.csv", WEIGHTS, ranks=2).expect(0)
    written = pandas.read_csv("p.csv", dtype=str)
    assert list(written) == ["id", "prediction", "probability_=yes", "probability_no, sir"]
    assert list(written["id"]) == ["007", "-5", "'=1+1", 'a,"b"', "two\nlines", "'@sum"] * 5
    assert list(written["prediction"]) == ["'=yes", "no, sir"] * 15
