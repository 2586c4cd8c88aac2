from .backbone import Backbone as Backbone
from .class_maps import ClassMapNet as ClassMapNet
from .class_maps import PerTaskNet as PerTaskNet
from .decoupling import TextGuidedDecoupling as TextGuidedDecoupling
from .dsu import DSU as DSU
from .graph import GraphNet as GraphNet
from .psscreen import PSScreenNet as PSScreenNet
from .text import embed_descriptions as embed_descriptions
