"""Early processes: vLLM's next processes, started ahead so that they import beside the first.

An entry's preload plan says with what environment vLLM spawned each process. An early process
starts with just that, as a child of the process that will ask for it. If the spawn then asks for
the same, the early process takes its pipes and runs it. If anything differs, a stock process runs
it. So the process tree, the signals, and whatever OpenMP, CUDA or the loader read at start-up are
as in stock vLLM.
"""
