package com.example.postage;

import com.amazonaws.services.lambda.runtime.Context;
import com.amazonaws.services.lambda.runtime.RequestHandler;
import java.util.Collections;
import java.util.Map;

/** Quotes the postage of a shipment. */
public class Handler implements RequestHandler<Shipment, Map<String, Integer>> {
  private final Tariff tariff = new Tariff();

  @Override
  public Map<String, Integer> handleRequest(Shipment shipment, Context context) {
    return Collections.singletonMap("cents", tariff.quote(shipment));
  }
}
