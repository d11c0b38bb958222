"""A pytest plugin, and the one list of slow tests. It gives them the marker `slow`, and `--quick` leaves them out."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "python"

# A file is listed by its name alone, which is unique among the folders of tests/python.
#
# `--quick` does not even import these files. They run first and in this order, the longest at the top, so that no
# worker begins a long one when the others are about to finish.
SLOW_FILES = [
    "test_ray_jobs.py",
    "test_huggingface.py",
    "test_docs.py",
    "test_ray_loader.py",
    "test_ray_data.py",
    "test_storage_windows.py",
    "test_ray_train.py",
    "test_triton.py",
    "test_crashes.py",
    "test_spark_and_dask.py",
    "test_hdfs.py",
    "test_examples.py",
    "test_audio_examples.py",
    "test_training_examples.py",
    "test_image_examples.py",
    "test_size.py",
    "test_limits_memory.py",
    "test_tokenizer_layouts.py",
    "test_command_line.py",
    "test_torchrun.py",
    "test_changing_sources.py",
    "test_ray_sources.py",
    "test_training.py",
    "test_chat_stock_templates.py",
    "test_generated_files.py",
    "test_resume_property.py",
    "test_shuffle_strategies.py",
    "test_piles.py",
    "test_to_torch.py",
    "test_processes.py",
    "test_mutations.py",
    "test_frameworks.py",
    "test_lightning.py",
    "test_storage_waits.py",
    "test_storage_outages.py",
    "test_large_text_files.py",
    "test_text_limits.py",
    "test_expression_limits.py",
    "test_plan_limits.py",
    "test_dataset_features.py",
    "test_packed_loss.py",
    "test_banking77.py",
]

# The slow tests of the other files, by name.
SLOW_TESTS = {
    "test_cache.py": ["test_sixteen_processes_build_once", "test_a_cut_entry_is_rebuilt_or_reported"],
    "test_cache_keys.py": [
        "test_another_run_uses_results_only_under_the_same_key",
        "test_workers_share_their_parents_results",
    ],
    "test_cache_safety.py": ["test_only_a_slow_pass_without_a_key_is_reported", "test_a_damaged_index_is_made_again"],
    "test_chat_json.py": ["test_functions", "test_sources_and_verbs"],
    "test_compile.py": ["test_frameworks_that_dislike_forks"],
    "test_damaged_files.py": ["test_cuts_and_flipped_bytes"],
    "test_encode.py": ["test_awkward_single_texts"],
    "test_image_arrays.py": ["test_other_frameworks"],
    "test_image_draws.py": ["test_a_step_has_the_distribution_of_torchvisions"],
    "test_image_formats.py": ["test_a_written_file_and_its_windows_decode_as_in_pillow"],
    "test_large_values.py": ["test_values_are_the_same_in_order_and_shuffled"],
    "test_limits_threads.py": ["test_an_interrupted_query_stops_using_the_cores"],
    "test_plans.py": ["test_a_chain_of_verbs_is_saved_up_to_its_limit"],
    "test_query_scans.py": ["test_equals_duckdb"],
    "test_records_bad_input.py": [
        "test_mutations_give_rows_or_an_error_that_names_a_file",
        "test_a_cut_shard_is_named_at_open",
    ],
    "test_records_formats.py": ["test_columns_come_from_all_shards"],
    "test_sql.py": [
        "test_a_sort_larger_than_the_memory_limit_spills",
        "test_equals_duckdb_in_one_order_at_any_thread_count",
    ],
    "test_sql_generated.py": ["test_generated_queries_equal_duckdb"],
    "test_tokenize.py": [
        "test_awkward_texts_with_each_option",
        "test_a_split_pattern_that_the_fast_engine_lacks",
        "test_popular_tokenizers_run_on_the_fast_engine",
    ],
    "test_tokenizer_shapes.py": [
        "test_all_of_unicode",
        "test_the_edges_of_the_list",
        "test_combinations_of_the_allowed_components",
    ],
}

# A test that uses the public data files, the S3 server or a Ray cluster is slow wherever it is.
SLOW_FIXTURES = {"data", "moto", "ray_nodes"}


def place_among_slow_files(path):
    return SLOW_FILES.index(path.name) if FOLDER in path.parents and path.name in SLOW_FILES else None


def is_slow(item):
    names = SLOW_TESTS.get(item.path.name, []) if FOLDER in item.path.parents else []
    # pytest counts a test's parameters among its fixtures.
    fixtures = set(item.fixturenames).difference(item.callspec.params if hasattr(item, "callspec") else ())
    return (
        place_among_slow_files(item.path) is not None
        or item.originalname in names
        or not SLOW_FIXTURES.isdisjoint(fixtures)
    )


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests that tests/tiers.py lists")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: a test that --quick leaves out; tests/tiers.py applies it")


def pytest_ignore_collect(collection_path, config):
    # None leaves the choice to other plugins, which False would overrule.
    return (config.getoption("quick") and place_among_slow_files(collection_path) is not None) or None


# The markers must be there before `-m` chooses by them.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    slow = set(filter(is_slow, items))
    for item in slow:
        item.add_marker(pytest.mark.slow)
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]

    files_with_slow_tests = {item.path for item in slow}

    def turn(item):
        place = place_among_slow_files(item.path)
        return (len(SLOW_FILES) if place is None else place, item.path not in files_with_slow_tests)

    items.sort(key=turn)
