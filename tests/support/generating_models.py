"""Tiny random models of real architectures that have an encoder, or that read images."""

import base64
import csv
import shutil

import yaml

from chiptrial.ml_tasks.text_generation.prompting import WORDS
from chiptrial.testing.specimen import chat_tokenizer
from support import ROOT
from support.language_models import GATES

PICTURES = ROOT / "workloads/pictures/data"
SEEING_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<|end|>{% endfor %}"
    "<|start|>model\n"
)
T5_TASKS = {
    "summarization": {"prefix": "word study: ", "num_beams": 4},
    "translation_en_to_de": {"prefix": "school work: "},
    "translation_en_to_fr": {"prefix": "city life: "},
}
_WIDE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
_WIDE |= {"num_attention_heads": 2, "initializer_range": 0.3}


def rows_of(example, file):
    with (ROOT / "workloads" / example / "data" / file).open(newline="") as table:
        return list(csv.reader(table))[1:]


def word_tokenizer():
    """It drops the space that opens a text, as SentencePiece does."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    said = {word for row in rows_of("translation", "sentences.csv") for word in row[0].split()}
    words = ["<s>", "<pad>", "</s>", "<unk>", *(f"▁{w}" for w in sorted({*WORDS, *said}))]
    backend = Tokenizer(models.WordLevel({w: at for at, w in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 2)])
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def save_text_to_text(folder, family, tokenizer=None, **changes):
    """Its weights are wide enough that each token depends on the prompt and on its position."""
    import torch
    from transformers import AutoConfig, AutoModelForSeq2SeqLM

    tokenizer = tokenizer or word_tokenizer()
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 2}
    if "t5" not in family:
        sizes = {"d_model": 32, "max_position_embeddings": 64}
        for side in ("encoder", "decoder"):
            sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 64}
    tokens = {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
    config = AutoConfig.for_model(family, vocab_size=len(tokenizer), **sizes | tokens | changes)
    config.tie_word_embeddings = "t5" in family  # tied, a random BART only repeats itself
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = AutoModelForSeq2SeqLM.from_config(config)
    spread = 0.5 if family == "pegasus" else 0.2
    for name, weights in model.named_parameters():
        if weights.requires_grad and weights.ndim > 1:
            torch.nn.init.normal_(weights, std=2 if "relative" in name else spread)
    model.generation_config.forced_eos_token_id = None
    model.generation_config.forced_bos_token_id = 0 if family == "bart" else None
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_seeing(folder, family="llava"):
    """LLaVA gives an image 16 tokens. Idefics3 cuts it into tiles, each of 4."""
    import torch
    import transformers as hf

    tokenizer = chat_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    if family == "llava":
        square = {"height": 32, "width": 32}
        pixels = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=square)
        processor = hf.LlavaProcessor(
            pixels, tokenizer, 8, "default", SEEING_TEMPLATE, num_additional_image_tokens=1
        )
    else:
        sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
        processor = hf.Idefics3Processor(
            hf.Idefics3ImageProcessorPil(**sizes), tokenizer, 4, chat_template=SEEING_TEMPLATE
        )
    ends = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    config = hf.AutoConfig.for_model(
        family,
        vision_config=_WIDE | {"image_size": 32, "patch_size": 8},
        text_config=_WIDE | ends | {"model_type": "llama", "vocab_size": len(tokenizer)},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = hf.AutoModelForImageTextToText.from_config(config)
    texts = (tokenizer.decode([token]).strip() for token in range(len(tokenizer)))
    model.lm_head.weight.data.normal_(std=0.3)[[not text.isalpha() for text in texts]] = 0
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def image_url(name):
    encoded = base64.b64encode((PICTURES / name).read_bytes()).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{encoded}"}}


def project_of(example, folder, checkpoint, *candidates, **keys):
    """An example around this model. Its gates on time are too loose for any host to miss."""
    shutil.copytree(ROOT / "workloads" / example, folder, dirs_exist_ok=True)
    workload = yaml.safe_load((folder / "workload.yaml").read_text())
    named = candidates or [{"target": "torch"}]
    workload |= {
        "model": {"id": str(checkpoint)},
        "generation": workload["generation"] | {"output_tokens": 4, "answer_tokens": 6},
        "gates": GATES | {"quality": {"metric": "agreement", "min_of_reference": 0.8}},
        "candidates": [{"name": c["target"], "offers": ["rented"]} | c for c in named],
    }
    (folder / "workload.yaml").write_text(yaml.safe_dump(workload | keys, sort_keys=False))
    return folder
