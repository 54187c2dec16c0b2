// Validates each .glb file with Khronos's validator, plays it with three.js, and prints the results as JSON.
import { readFile } from "node:fs/promises";
import validator from "gltf-validator";
import { AnimationMixer, LoopOnce, Vector3 } from "three";
import { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";

const SAMPLE_COUNT = 41;

/** Returns each bone's world positions at evenly spaced times, by the bone's name in the file. */
function samplePositions(scene, clip) {
  const mixer = new AnimationMixer(scene);
  const action = mixer.clipAction(clip).setLoop(LoopOnce).play();
  action.paused = true;
  const positions = {};
  for (let sample = 0; sample < SAMPLE_COUNT; sample++) {
    action.time = (clip.duration * sample) / (SAMPLE_COUNT - 1);
    mixer.update(0);
    scene.traverse((node) => {
      if (node.isBone) (positions[node.userData.name] ??= []).push(node.getWorldPosition(new Vector3()).toArray());
    });
  }
  mixer.stopAllAction();
  return positions;
}

const results = [];
for (const path of process.argv.slice(2)) {
  const bytes = new Uint8Array(await readFile(path));
  const { issues } = await validator.validateBytes(bytes);
  const { scene, animations } = await new GLTFLoader().parseAsync(bytes.buffer, "");
  results.push({
    errors: issues.messages.filter((message) => message.severity === 0),
    animations: animations.map((clip) => ({
      name: clip.name,
      duration: clip.duration,
      positions: samplePositions(scene, clip),
    })),
  });
}
console.log(JSON.stringify(results));
