from cudamedic._api.reports import public
from cudamedic._collect.logs.inputs import read_inputs
from cudamedic._diagnose.log.verdict import diagnose


def explain(*given, **text):
    """As the command does it, for paths, streams or `text`."""
    return public(diagnose(read_inputs(*given, **text)))
