"""Hugging Face Trainer: teaches a tiny GPT-2 to count, and resumes from the last checkpoint-N folder."""

import argparse
import hashlib

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("--dir", required=True)
parser.add_argument("--steps", type=int, default=50_000)
parser.add_argument("--every", type=int, default=5_000, help="steps between checkpoints")
args = parser.parse_args()


class Progress(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        print(f"starting from step {state.global_step}")

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step % max(state.save_steps // 10, 1) == 0:
            print(f"step {state.global_step}: epoch {state.epoch:.2f}")


set_seed(0)
config = GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config)
sequences = (torch.randint(32, (64, 1)) + torch.arange(8)) % 32
trainer = Trainer(
    model,
    TrainingArguments(
        output_dir=args.dir,
        max_steps=args.steps,
        save_steps=args.every,
        save_total_limit=2,
        learning_rate=0.01,
        per_device_train_batch_size=4,
        disable_tqdm=True,
        report_to="none",
    ),
    train_dataset=[{"input_ids": tokens, "labels": tokens} for tokens in sequences],
    callbacks=[Progress],
)
trainer.train(resume_from_checkpoint=get_last_checkpoint(args.dir))

weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
print(f"finished at step {trainer.state.global_step}, result {hashlib.sha256(weights).hexdigest()[:16]}")
