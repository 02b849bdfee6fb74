import pytest

from tests.recipes.csm.published_models import random_transformers_csm, write_transformers_layout


@pytest.fixture(scope="module")
def reference():
    return random_transformers_csm()


@pytest.fixture(scope="module")
def published(reference, tmp_path_factory):
    """The reference model's folder, as transformers saves it."""
    return write_transformers_layout(reference, tmp_path_factory.mktemp("published"))
