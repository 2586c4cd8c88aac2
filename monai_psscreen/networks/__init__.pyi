from .backbone import Backbone as Backbone
from .decoupling import TextGuidedDecoupling as TextGuidedDecoupling
from .dsu import DSU as DSU
from .psscreen import PSScreenNet as PSScreenNet
from .text import embed_descriptions as embed_descriptions
