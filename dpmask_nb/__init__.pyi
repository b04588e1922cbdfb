# Everything here is public, and keeps working in every later release. The modules behind it may change.
from .analysis.chain_plots import plot_confusion as plot_confusion
from .analysis.chain_plots import plot_marginals as plot_marginals
from .analysis.chain_plots import plot_transitions as plot_transitions
from .analysis.plots import plot_history as plot_history
from .data.corpora import load_corpus as load_corpus
from .data.reading import read_turns as read_turns
from .data.sample import load_sample as load_sample
from .data.splits import hold_out as hold_out
from .data.splits import leave_one_group_out as leave_one_group_out
from .errors import InputError as InputError
from .foundations.metrics import evaluate as evaluate
from .foundations.metrics import normalized_improvement as normalized_improvement
from .models.named import list_models as list_models
from .models.named import load_model as load_model
from .models.named import make_model as make_model
from .running.results import read_result as read_result
from .structure.crf import LinearChainCRF as LinearChainCRF

__version__: str
