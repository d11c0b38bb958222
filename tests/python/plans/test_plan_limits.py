"""Long and wide plans give their rows, and those past the limits are an error and never a signal."""

import arrowfeed as af
import pytest
from support import run

CHAINS = {
    "maps": ("d.map(x='x + 1')", 5000, [5000, 5001]),
    "filters": ("d.filter('x >= 0')", 2000, [0, 1]),
    "shuffles and limits": ("d.shuffle(0).limit(1 << 20)", 1000, [0, 1]),
    "concats": ("af.concat([d, af.from_dict({'x': [1]})])", 1000, [0] + [1] * 1001),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_long_chain_is_read_pickled_explained_and_dropped_on_a_small_stack(name):
    step, count, expected = CHAINS[name]
    script = f"""
        import pickle, threading, arrowfeed as af

        def read():
            d = af.from_dict({{"x": [0, 1]}})
            for _ in range({count}):
                d = {step}
            loader = pickle.loads(pickle.dumps(d)).batch(100).loader()
            rows = sorted(x for batch in loader for x in batch["x"].tolist())
            assert loader.state_dict() and d.explain(plans=True)
            del d, loader
            print(rows)

        threading.stack_size(1 << 20)
        thread = threading.Thread(target=read)
        thread.start()
        thread.join()
    """
    done = run(script)
    assert done.stdout == f"{expected}\n", done.stderr


def test_a_dataset_that_doubles_itself_is_refused_before_it_is_read():
    dataset = af.from_dict({"x": [1]})
    for _ in range(10):
        dataset = af.concat([dataset, dataset])
    assert len(dataset) == 1024
    with pytest.raises(af.InvalidError, match=r"over a million times.*use repeat"):
        for _ in range(20):
            dataset = af.concat([dataset, dataset])


def test_a_wide_map_over_many_inputs():
    part = af.from_dict({f"c{nth}": [nth] for nth in range(2000)})
    wide = af.concat([part] * 20).map(**{f"d{nth}": f"c{nth} + 1" for nth in range(2000)})
    assert wide[19] == {f"{name}{nth}": nth + more for more, name in enumerate("cd") for nth in range(2000)}
