"""A Stable Diffusion pipeline with a few thousand random weights, saved as diffusers saves a real one."""

import torch


def write_pipeline(directory, **scheduler):
    from diffusers import AutoencoderKL, PNDMScheduler, StableDiffusionPipeline, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    torch.manual_seed(0)
    unet = UNet2DConditionModel(
        sample_size=16,
        block_out_channels=(8,),
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("UpBlock2D",),
        mid_block_type=None,
        layers_per_block=1,
        norm_num_groups=2,
        attention_head_dim=1,
        cross_attention_dim=8,
    )
    with torch.no_grad():  # a trained model's prediction changes slowly from step to step, which inversion relies on
        unet.conv_out.weight *= 0.1
    vae = AutoencoderKL(
        block_out_channels=(8, 8),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=2,
        mid_block_add_attention=False,
        scaling_factor=4.0,  # latents of about unit size, as in a trained model
    )
    merges = [("p", "e"), ("pe", "r"), ("per", "s"), ("pers", "o"), ("perso", "n</w>")]
    words = ["<|startoftext|>", "<|endoftext|>", *"perso", "n</w>", *map("".join, merges)]
    tokenizer = CLIPTokenizer({word: index for index, word in enumerate(words)}, merges, model_max_length=6)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = CLIPTextModel(CLIPTextConfig(vocab_size=len(words), bos_token_id=0, eos_token_id=1, pad_token_id=1, **sizes))
    schedule = PNDMScheduler(
        1000, 0.00085, 0.012, "scaled_linear", skip_prk_steps=True, set_alpha_to_one=False, steps_offset=1, **scheduler
    )
    StableDiffusionPipeline(vae, text, tokenizer, unet, schedule, None, None, None, False).save_pretrained(directory)
    return directory
