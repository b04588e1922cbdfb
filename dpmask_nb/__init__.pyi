# Everything here is public, and keeps working in every later release. The modules behind it may change.
from .analysis.chain_plots import plot_confusion as plot_confusion
from .analysis.chain_plots import plot_marginals as plot_marginals
from .analysis.chain_plots import plot_transitions as plot_transitions
from .analysis.comparisons import accuracy_by_class as accuracy_by_class
from .analysis.comparisons import accuracy_by_length as accuracy_by_length
from .analysis.comparisons import fixed_and_broken as fixed_and_broken
from .analysis.masks import masked_words as masked_words
from .analysis.masks import masking_rate as masking_rate
from .analysis.masks import masks_by_part_of_speech as masks_by_part_of_speech
from .analysis.plots import plot_history as plot_history
from .analysis.result_plots import plot_results as plot_results
from .analysis.statistics import summarise as summarise
from .analysis.tables import results_table as results_table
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
from .models.own import add_model as add_model
from .models.own import add_strategy as add_strategy
from .running.collecting import load_results as load_results
from .running.collecting import paired_bootstrap as paired_bootstrap
from .running.results import read_result as read_result
from .running.sweeps import sweep as sweep
from .structure.crf import LinearChainCRF as LinearChainCRF

__version__: str
