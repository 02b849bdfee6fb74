"""Real processes that start at once, as they are forked from a server that has imported the slow libraries."""

import multiprocessing

_PRELOADED = [
    "torch._dynamo",
    "torch.distributed.checkpoint.state_dict",
    "torch.distributed.fsdp",
    "torch.utils.tensorboard",
    "transformers.models.llama.modeling_llama",
    "tests.support.toy",
    "vocable.api.training",
    "vocable.engine.train",
]


def start_process(target, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    process = context.Process(target=target, args=arguments)
    process.start()
    return process
