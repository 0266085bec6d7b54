"""fastai's tabular and text learners."""

import random
import sys

import pandas as pd
from fastai.data.all import ColReader, DataBlock
from fastai.tabular.all import Categorify, CategoryBlock, Normalize, TabularDataLoaders, accuracy, tabular_learner
from fastai.text.all import AWD_LSTM, BaseTokenizer, TextBlock, awd_lstm_clas_config, text_classifier_learner

random.seed(0)
sales = pd.DataFrame({"shop": random.choices("abcdef", k=80), "price": range(80), "sold": random.choices("ny", k=80)})
tables = TabularDataLoaders.from_df(
    sales,
    cat_names=["shop"],
    cont_names=["price"],
    y_names="sold",
    y_block=CategoryBlock,
    procs=[Categorify, Normalize],
    bs=16,
)
learner = tabular_learner(tables, layers=[16], metrics=accuracy)
if sys.argv[1] == "index":
    tables.valid.dataset.items["shop"] += 3
with learner.no_bar():
    learner.fit_one_cycle(1)
    learner.predict(sales.iloc[0])

words = ["good", "bad", "film", "plot", "dull", "fine"]
texts = [" ".join(random.choices(words, k=random.randint(4, 20))) for _ in range(40)]
reviews = pd.DataFrame({"text": texts, "mood": random.choices("ny", k=40)})
# With workers, fastai 2.8.12's tokenizer raises a NameError under fastcore 2.3.36.
text = TextBlock.from_df("text", tok=BaseTokenizer(), n_workers=0)
block = DataBlock((text, CategoryBlock), get_x=ColReader("text"), get_y=ColReader("mood"))
batches = block.dataloaders(reviews, bs=8, num_workers=0)
config = {**awd_lstm_clas_config, "emb_sz": 16, "n_hid": 16}
learner = text_classifier_learner(batches, AWD_LSTM, config=config, pretrained=False, metrics=accuracy).to_fp16()
with learner.no_bar():
    learner.freeze()
    learner.fit_one_cycle(1)
    learner.unfreeze()
    learner.fit_one_cycle(1)
    scores, _ = learner.get_preds()
print("done", len(scores), next(learner.model.parameters()).device)
